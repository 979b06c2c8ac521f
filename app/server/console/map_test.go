//go:build browser

package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"spoor/app/engine/enginetest"
	"spoor/app/server/console"
	"spoor/internal/testutil"
	"spoor/query"
)

// formatSquare returns a GeoJSON Feature from 116.39 to 116.41 E, and from 39.895 N to north.
func formatSquare(name string, north float64) string {
	return fmt.Sprintf(`{"type":"Feature","properties":{"name":%q},"geometry":{"type":"Polygon","coordinates":[[[116.39,39.895],[116.41,39.895],[116.41,%g],[116.39,%[2]g]]]}}`, name, north)
}

// expectFootfall compares the total and the first hour on screen with the API's, and returns the total.
func (t *tab) expectFootfall(geofence string) any {
	t.t.Helper()
	options := fmt.Sprintf(`"match":{"position.geofence":%q},"metrics":["entities"]`, geofence)
	total, firstHour := t.queryAggregate(options)[0][0], t.queryAggregate(options + `,"step":"1h"`)[0]
	t.waitForText("[data-card=footfall] .stat", fmt.Sprintf("Visitors%vdistinct", total))
	start, err := time.Parse(time.RFC3339, fmt.Sprint(firstHour[0]))
	testutil.RequireNoError(t.t, err)
	t.waitForScript(`(document.querySelector("[data-card=footfall] .chart").focus(), true)`)
	t.pressKeys(kb.Home)
	t.waitForText(".chart .tooltip", start.Add(8*time.Hour).Format(time.DateOnly))
	t.waitForText(".chart .tooltip", fmt.Sprint("devices", firstHour[1]))
	return total
}

func TestMapDensityAndDrawnGeofenceMatchAPI(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	b.openPage("map?" + marchWindow)
	rows := b.queryAggregate(`"group_by":["place"],"metrics":["entities"],"order_by":"entities"`)
	for i, count := range b.listAudienceSizes("[data-card=busiest] .audience-link") {
		b.waitForText("[data-card=busiest] .bar-row", fmt.Sprintf("%v%d", rows[i][0], count))
	}
	b.waitForText(".levels", "3 places")
	x, y := b.locateElement(".density.level-5", "", 0.5)
	b.runActions(chromedp.MouseClickXY(x, y))
	b.waitForText(".map-overlay", fmt.Sprintf("%v%v", rows[0][0], rows[0][1]))

	b.clickElement("button", "Draw")
	x, y = b.locateElement(".density.level-5", "", 0.5)
	b.runActions(chromedp.MouseClickXY(x-300, y+30), chromedp.MouseClickXY(x+300, y+30), chromedp.MouseClickXY(x+350, y+60))
	b.pressKeys(kb.Backspace)
	b.runActions(chromedp.MouseClickXY(x+300, y-25), chromedp.MouseClickXY(x-300, y-25), chromedp.MouseClickXY(x-300, y+30))
	b.replaceText("dialog input", "drawn"+kb.Enter)
	b.waitForText("[data-card=geofences] [aria-pressed=true]", "drawn")
	if total := b.expectFootfall("drawn"); total != rows[0][1] {
		t.Errorf("the polygon around the busiest place has %v visitors, expected %v", total, rows[0][1])
	}
	b.clickElement("[data-card=footfall] a", "Open as an audience")
	b.waitForText(".size", fmt.Sprintf("%vdevices", rows[0][1]))
}

func TestGeofenceUploadIsConditional(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	b.allowError("412 (Precondition Failed)")
	uploadFile := func(content string) {
		path := filepath.Join(t.TempDir(), "shapes.geojson")
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		b.runActions(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{path}))
	}
	b.callAPI("PUT /v1/geofences/mall", formatSquare("", 39.905), nil)
	b.openPage("map?geofence=mall&" + marchWindow)
	smallTotal := b.expectFootfall("mall")
	uploadFile(formatSquare("mall", 39.93))
	b.waitForText("dialog .notice", "Its shape will be replaced")
	b.callAPI("PUT /v1/geofences/mall", formatSquare("", 39.906), nil)
	b.clickElement("dialog button", "Save")
	b.waitForText("dialog [role=alert]", "Someone else has just changed this geofence")
	b.clickElement("dialog button", "Save")
	b.waitForScript(`!document.querySelector("dialog")`)
	if total := b.expectFootfall("mall"); total == smallTotal {
		t.Errorf("the larger shape also has %v visitors", total)
	}

	uploadFile(fmt.Sprintf(`{"type":"FeatureCollection","features":[%s,%s]}`, formatSquare("mall", 39.905), formatSquare("park", 39.915)))
	b.clickElement("dialog button", "Save")
	b.waitForText("dialog [role=alert]", "mall")
	b.clickElement("dialog input[type=checkbox]", "")
	b.clickElement("dialog button", "Save")
	b.waitForText("[data-card=footfall] .stat", fmt.Sprintf("Visitors%vdistinct", smallTotal))
	b.clickElement(`[aria-label="Delete mall"]`, "")
	b.clickElement("dialog button", "Delete")
	b.waitForScript(`document.querySelector(".geofence-list").textContent === "park" && !document.querySelector("[data-card=footfall], .geofence")`)
}

func TestEntityShowsTraitsVisitsAndWeeklyActivity(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Timezone: "Asia/Shanghai"})
	var lines []string
	monday := time.Date(2026, 3, 2, 0, 0, 0, 0, time.FixedZone("", 8*3600))
	for hour := range 72 { // it is at work from 07:00 to 20:00, which is longer than it is at home
		lat := 39.9
		if hour%24 >= 7 && hour%24 <= 20 {
			lat = 39.95
		}
		for minute := range 1 + hour%3 {
			lines = append(lines, fmt.Sprintf(`{"device":"d","time":%d,"position":{"lat":%g,"lon":116.4,"accuracy":10}}`, monday.Add(time.Duration(60*hour+minute)*time.Minute).UnixMilli(), lat))
		}
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	b.callAPI("PATCH /v1/entities/device/d/traits", `{"tier":"gold"}`, nil)
	var overview query.Overview
	var response query.Visits
	b.callAPI("GET /v1/entities/device/d/overview", "", &overview)
	b.callAPI("GET /v1/entities/device/d/visits", "", &response)
	var expectedCounts []int64
	for _, day := range overview.WeeklyActivity {
		expectedCounts = slices.Concat(expectedCounts, day[:])
	}
	b.openPage("entities/device/d")
	b.waitForScript(`[...document.querySelectorAll(".weekly .hours i")].map((cell) => parseInt(cell.title.split(": ")[1])).join() === %s.join()`, expectedCounts)
	home, work := response.Visits[0].Place, response.Visits[1].Place
	b.waitForText("[data-card=visits] .stat", "Nights, 22:00 to 06:00"+home+"100% of 23 h")
	b.waitForText("[data-card=visits] .stat", "17:00"+work+"100% of 24 h")
	b.waitForText("[data-card=visits] .stat", fmt.Sprintf("Visits%dat 2 locations", len(response.Visits)))
	b.waitForText(".locations tr", work+"339 h–")
	b.clickElement("[data-card=visits] summary", "")
	b.waitForText("[data-card=visits] details tr", fmt.Sprintf("Mar 2, 2026 07:00%s13 h%d", work, response.Visits[1].Events))
	b.clickElement("[data-card=traits] a", "gold")
	b.waitForText(".size", "1device")
}
