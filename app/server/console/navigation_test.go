//go:build browser

package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"spoor/app/engine/enginetest"
	"spoor/app/server/console"
	"spoor/internal/testutil"
	"spoor/query/expr"
)

const sharedBSSID = "14:e4:dd:20:19:cc"

// newPopulatedEngine stores 20 devices, active on each of the last 3 days. The even ones run Android, every fourth has purchases, and the
// first 5 observe sharedBSSID.
func newPopulatedEngine(t *testing.T) *enginetest.Engine {
	e := enginetest.New(t, enginetest.Options{})
	var lines []string
	for d := range 20 {
		wifi := fmt.Sprintf("24:00:00:00:01:%02x", d)
		if d < 5 {
			wifi = sharedBSSID
		}
		for day := range 3 {
			lines = append(lines, fmt.Sprintf(`{"device":"d%02d","time":%d,"os":%q,"brand":%q,"event":%q,"wifi":[{"bssid":%q}],"position":{"lat":39.9%d,"lon":116.4,"accuracy":20}}`,
				d, time.Now().Add(-time.Duration(day)*24*time.Hour).UnixMilli(), []string{"android", "ios"}[d%2], []string{"acme", "acme", "zenith"}[d%3],
				[]string{"purchase", "view", "view", "view"}[d%4], wifi, day))
		}
	}
	e.MustSendRecords(lines...)
	return e
}

func TestFraudAnalysisWorkflow(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.openPage("")
	b.waitForText("[data-card=primary] a", "d00")
	b.pressKeys("d01" + kb.Enter)
	b.waitForText("h1", "d01")
	b.waitForText("[data-card=activity]", "Events3")
	x, y := b.locateElement(".cluster.gps", "", 0.5)
	b.runActions(chromedp.MouseEvent("mouseMoved", x, y))
	b.waitForText(".cluster", "1 event by GPS, within 20 m")
	b.clickElement(`[aria-label="Zoom in"]`, "") // markers hide the accuracy circles at lower zoom
	b.waitForScript(`document.querySelectorAll(".cluster.gps").length === 3 && document.querySelectorAll(".radius circle").length === 3`)
	b.clickElement(".event summary", "view")
	b.waitForText(".event pre", `"source": "gps"`)

	b.clickElement("[data-dimension=wifi] a", sharedBSSID)
	b.waitForText("[data-dimension=device]", "5 distinct")
	b.clickElement("[data-dimension=device] a", "d04")
	b.waitForText("h1", "d04")

	b.clickElement("a", "Try a rule")
	b.waitForText("[data-card=dry-run] output", "true")
	b.waitForText("[data-card=dry-run] tr:has(td)", `others("wifi", "-7d", "now")4`)
	b.clickElement("button", "Publish")
	b.replaceText("dialog input", "farm"+kb.Enter)
	b.waitForText("[data-card=rule]", "version 1 is live")
	b.replaceText("textarea[name=expression]", `others("wifi") >= 9`)
	b.clickElement("[data-card=dry-run] button", "Try")
	b.waitForText("[data-card=dry-run] output", "false")
	b.clickElement("button", "Publish")
	b.clickElement("dialog button", "Publish")
	b.waitForText("[data-card=rule]", "version 2 is live")
	b.clickElement("button", "Roll back to version 1")
	b.clickElement("dialog button", "Roll back")
	b.waitForText("[data-card=rule]", "version 1 is live")
	b.waitForText("[data-card=dry-run] output", "true")

	b.pressKeys("/")
	b.replaceText(".search-form :focus", "14-E4-DD-20-19-CC"+kb.Enter)
	b.waitForText("h1", sharedBSSID)
}

func TestAudienceBuildingWorkflow(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.openPage("audiences")
	b.waitForText(".size", "20devices")
	b.clickElement("[data-dimension=os] summary", "")
	b.clickElement("[data-dimension=os] button", "android")
	b.waitForText(".size", "10devices50% of 20")
	b.clickElement("[data-dimension=event] summary", "")
	b.clickElement("[data-dimension=event] button", "purchase")
	b.selectOption("Window of condition 2", "-7d")
	b.waitForText("textarea", `seen("os", "android") && seen("event", "purchase", "-7d", "now")`)
	b.selectOption("Break down by", "brand")
	b.waitForText("[data-card=breakdown]", "acme480%zenith120%")
	b.waitForText("[data-card=retention] .overall", "All5100%100%")

	b.openPage(b.waitForScript(`location.hash.slice(2)`)) // reload from the URL, as for a shared link
	b.waitForText("[data-card=breakdown]", "acme480%")
	b.clickElement("button", "Save as a label")
	b.replaceText("dialog input", "buyers"+kb.Enter)
	b.waitForText("[data-card=labels]", "buyers5")
	b.clickElement("button", "Download")
	if ids := strings.Fields(string(b.waitForDownload("audience.csv"))); !slices.Equal(slices.Sorted(slices.Values(ids)), []string{"d00", "d04", "d08", "d12", "d16", "device"}) {
		t.Errorf("the export has %v", ids)
	}

	list := filepath.Join(t.TempDir(), "ids.csv")
	testutil.RequireNoError(t, os.WriteFile(list, []byte("d00\nd01\nstranger\n"), 0o600))
	b.clickElement(`[aria-label="Upload a list of ids"]`, "")
	b.runActions(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{list}))
	b.replaceText("dialog input", "opted out"+kb.Enter)
	b.waitForText(".toast", "2 devices. 1 unknown id")
	b.clickElement("[data-card=labels] button", "opted out")
	b.selectOption("Condition 3", "not")
	b.waitForText(".size", "4devices")
}

func TestExpressionEditorAutocompletesAndPreservesPrecedence(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.allowError("400 (Bad Request)") // the count request for an incomplete expression fails
	b.openPage("audiences")
	b.replaceText("textarea", "")
	for _, step := range [][2]string{{"se", "seen"}, {`"bra`, "brand"}, {`, "z`, "zenith"}} {
		b.pressKeys(step[0])
		b.waitForText(`[role=option][aria-selected=true]`, step[1])
		b.pressKeys(kb.Enter)
	}
	b.pressKeys(`) || seen("os", "ios")`)
	b.waitForText(".size", "13devices")
	b.clickElement("[data-dimension=event] summary", "")
	b.clickElement("[data-dimension=event] button", "purchase")
	b.waitForText(".size", "1device5%") // the count would be 6 without the parentheses
	b.replaceText("textarea", `seen("modell", "x")`)
	b.waitForText("[role=alert]", `the nearest name is "model"`)
}

func TestNumericChartZoomsToMilliseconds(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "telemetry", Timezone: "Asia/Shanghai"})
	var lines []string
	for i := range 5000 {
		lines = append(lines, fmt.Sprintf(`{"station":"gate","time":%d,"level":%d,"serial":9007199254740993}`, 1772323200000+i, i))
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	b.openPage("entities/station/gate")
	b.waitForText("[data-card=activity]", "every 50ms")
	b.waitForText(".property", "serial9007199254740993")
	x, y := b.locateElement("[data-card=series] .chart", "", 0.4)
	b.runActions(chromedp.DragAndDropXY(x, y, x+100, y, 4))
	b.waitForText("[data-card=activity]", "every 5ms")
	b.waitForText("input[name=from]", "2026-03-01T08:00:0") // the schema's zone
	b.waitForText("[data-card=activity]", "First in this window")
	b.runActions(chromedp.NavigateBack())
	b.waitForText("[data-card=activity]", "every 50ms")
	b.runActions(chromedp.Focus(chromedp.CSS("[data-card=series] .chart")))
	b.pressKeys(kb.Home + kb.ArrowRight + kb.Enter)
	b.waitForText("[data-card=activity]", "every 1ms")
	b.pressKeys(kb.Home + kb.ArrowRight)
	b.waitForText(".tooltip", "2026-03-01 08:00:00.05151")
}

func TestLargeEntityRendersLatestEventsFirst(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "telemetry"})
	lines := make([]string, 250_000)
	for i := range lines {
		lines[i] = fmt.Sprintf(`{"station":"s","time":%d,"level":1}`, 1772323200000+1000*i)
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	b.openPage("entities/station/s")
	b.waitForText("[data-card=activity]", "Events250,000")
	b.waitForScript(`!document.querySelector(".notice")`)

	fullOverviewPatterns := []*network.BlockPattern{{URLPattern: b.url + "/v1/entities/station/s/overview?limit=5", Block: true}}
	if _, err := chromedp.Call(b.ctx, network.SetBlockedURLs, network.SetBlockedURLsParams{URLPatterns: fullOverviewPatterns}); err != nil {
		t.Fatal(err)
	}
	b.openPage("entities/station/s")
	b.waitForText(".notice", "These are the latest 1")
	b.waitForText(".notice", "The rest cannot be read")
	b.waitForText("[data-card=activity]", "Events1")
}

func TestHealthReplaysRejectedRecords(t *testing.T) {
	clock := enginetest.NewClock("2026-03-01T00:00:00Z")
	e := enginetest.New(t, enginetest.Options{Clock: clock})
	if _, err := e.SendRecords(`{"device":"early","time":"2026-03-05T00:00:00Z"}`, `{"device":"timeless"}`); err != nil {
		t.Fatal(err)
	}
	b := newTab(t, e, console.Options{})
	b.openPage("")
	b.waitForText(".empty", "no events yet")
	b.clickElement("nav a", "Health")
	b.waitForText(".stat", "2 in total")
	clock.Advance(5 * 24 * time.Hour)
	b.clickElement("button", "Replay all")
	b.waitForText(".toast", "1 record accepted, and 1 still rejected")
	b.waitForScript(`document.querySelectorAll("[data-card=rejects] details").length === 1`)
}

func TestAlertLinksToRuleExplanation(t *testing.T) {
	e := newPopulatedEngine(t)
	const message = "<b>{{id}}</b> spent much"
	if _, err := e.Rules.Publish(t.Context(), "big", expr.Definition{Expr: `sum("amount") > 100`, Notify: "ops", Message: message}); err != nil {
		t.Fatal(err)
	}
	e.MustSendRecords(fmt.Sprintf(`{"device":"d03","time":%d,"amount":500}`, time.Now().UnixMilli()))
	e.Maintain() // maintenance raises the alert; no Runner delivers it
	_, err := e.Rules.Publish(t.Context(), "big", expr.Definition{Expr: `sum("amount") > 1000`})
	testutil.RequireNoError(t, err)
	b := newTab(t, e, console.Options{})
	b.openPage("rules")
	b.waitForText("[data-card=alerts] tr:has(td)", "<b>d03</b> spent much")
	b.waitForText("[data-card=alerts] tr:has(td)", "waiting for ops")
	b.clickElement("[data-card=alerts] a", "d03")
	b.waitForText("[data-card=dry-run] output", "true")
	b.waitForText("[data-card=dry-run] tr:has(td)", `sum("amount")500`)
}
