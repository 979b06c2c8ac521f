//go:build browser

package console_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/app/server/console"
	"spoor/internal/testutil"
	"spoor/query"
)

func TestAudienceFiguresMatchAPI(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-31T12:00:00Z")})
	var lines []string
	addEvent := func(device, dayOfMonth int) {
		lines = append(lines, fmt.Sprintf(`{"device":"d%d","time":"2026-03-%02dT01:00:00Z","brand":"b%d","os":"os%d"}`, device, dayOfMonth, device%10, min(device, 1)))
	}
	for device := range 1100 { // 110 devices are active on two days, and the others only on the second
		if addEvent(device, 11); device < 110 {
			addEvent(device, 10)
		}
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	b.openPage("audiences?by=brand")
	var trend query.Trend
	b.callAPI("POST /v1/segments/trend", `{"where":"true"}`, &trend)
	cohort := trend.Days[8]
	if cohort.New != 110 || len(cohort.Returned) != 21 {
		t.Fatalf("got the cohort %+v, expected 110 members and 21 days", cohort)
	}
	b.waitForText(".retention .overall", "All1,10010%0%")
	b.waitForScript(`[...document.querySelectorAll(".retention tbody tr:nth-child(2) .heat")].map((cell) => parseInt(cell.title)).join() === %s.join()`, cohort.Returned)
	b.waitForText("[data-card=breakdown]", "Only the top 8")
	b.clickElement("[data-card=breakdown] button", "Show more")
	b.waitForScript(`document.querySelectorAll("[data-card=breakdown] .bar-row").length === 10 && !document.querySelector("[data-card=breakdown] .truncation")`)
	b.replaceText(`[aria-label="Trend to"]`, "2026-03-13"+kb.Enter)
	b.waitForScript(`document.querySelectorAll(".overall .heat").length === 2`)
	b.selectOption("Break down by", "os")
	b.waitForText("[data-card=breakdown]", "os11,099>99.9%os01<0.1%")

	_, secret, err := e.Keys.Create(t.Context(), access.Key{Name: "partner", Scopes: []access.Scope{access.Count}, MinCount: 10})
	testutil.RequireNoError(t, err)
	b.allowError("403 (Forbidden)")
	b.waitForScript(`(sessionStorage.setItem("key", %s), true)`, secret)
	b.clickElement("button", "30d")
	b.waitForText(`.retention .heat[title^="Hidden"]`, "–")
	b.waitForScript(`![...document.querySelectorAll(".retention td")].some((cell) => cell.textContent === "0%%")`)
}

func TestNumericDimensionsKeepPrecisionAndMeaning(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{Schema: "telemetry"})
	var lines []string
	for i, level := range []string{"175.31", "175.32", "175.33", "175.34", `"ERR"`} {
		lines = append(lines, fmt.Sprintf(`{"station":"s","time":%d,"level":%s,"http_status":%d,"counter":%d,"firmware":"v2"}`, 1772323200000+i, level, 200+i%2*204, 9007199254740993+i))
	}
	e.MustSendRecords(append(lines, `{"station":"s","time":1772323200009}`)...)
	b := newTab(t, e, console.Options{})
	b.openPage("entities/station/s")
	b.waitForText("[data-card=series] .note", "min 175.31 · mean 175.325 · max 175.34")
	b.waitForText("[data-card=series] .value", "ERR1")
	b.waitForText("[data-dimension=http_status]", "20034042")
	b.waitForText(".property", "firmwarev2")
	b.clickElement("[data-dimension=counter] button", "Show as chart")
	b.waitForText("[data-card=series] .note", "min 9,007,199,254,740,993")
	b.waitForText("[data-card=series] .note", "max 9,007,199,254,740,997")
}

func TestLinkedEntityShowsNameAndKeepsWindowInAudience(t *testing.T) {
	e := newPopulatedEngine(t)
	e.MustSendRecords(fmt.Sprintf(`{"device":"d19","time":%d,"wifi":[{"bssid":%q,"ssid":"Cafe"}]}`, time.Now().Add(-30*time.Hour).UnixMilli(), sharedBSSID))
	b := newTab(t, e, console.Options{})
	b.openPage("entities/wifi/" + sharedBSSID)
	b.waitForText(".property", "SSIDCafe")
	b.clickElement("button", "1h")
	b.waitForText("[data-dimension=device]", "5 distinct")
	b.clickElement("a", "Make an audience")
	b.waitForText(".size", "5devices")
}

func TestErrorsAndEmptyResultsSuggestNextStep(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.allowError("400 (Bad Request)")
	b.openPage("audiences?where=" + url.QueryEscape(`os = "Android" and not seen("brand", “zenith”)`))
	b.waitForText(".diagnostic mark", "=")
	b.clickElement(".diagnostic button", "Use this")
	b.waitForText(".diagnostic mark", `"Android"`)
	b.clickElement(".diagnostic button", "Use this")
	b.expectAudienceSize(`seen("os", "android") && !seen("brand", "zenith")`)

	b.openPage("rules?expr=" + url.QueryEscape("cuont() > 2"))
	b.clickElement(".diagnostic button", "Use this")
	b.waitForText("[data-card=dry-run] output", "true")

	b.openPage("?q=12345")
	b.waitForText(".empty", "No entity has that id")
	b.replaceText("input[name=q]", "wx4fb")
	b.waitForText("[data-card=matches] a", "20 devices seen in wx4fb")
	b.replaceText("input[name=q]", "39.9018 116.4")
	b.waitForText("[data-card=matches] a", "m away")
}
