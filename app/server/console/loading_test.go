//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"spoor/app/server/console"
	"spoor/internal/testutil"
)

// expectAudienceSize waits until the page shows the count and the total that the API gives.
func (t *tab) expectAudienceSize(where string) {
	t.t.Helper()
	t.waitForScript(`document.querySelector("[data-state=ready] > .size > strong")?.textContent === %s`, fmt.Sprint(t.countSegment(where)))
	t.waitForText(".size .muted", fmt.Sprintf("%% of %d devices", t.countSegment("true")))
}

func TestRegionsDistinguishStates(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	const overview, timeline = ".columns.entity", "[data-card=timeline]"
	remove := b.injectFault("/entities/", 0)
	b.openPage("entities/device/d01")
	b.waitForState(overview, "loading")
	b.replaceText("input[name=from]", "-3")
	remove()
	b.waitForText(".property", "osios")
	b.waitForText("input[name=from]:focus", "-3") // the response does not clear the input

	remove = b.injectFault("/entities/", 0)
	b.clickElement("button", "24h")
	b.waitForState(overview, "stale")
	b.waitForScript(`["[data-card=map]", ".property"].every((selector) => getComputedStyle(document.querySelector(selector)).opacity < 1)`)
	remove()
	b.waitForState(overview, "ready")

	for status, state := range map[int]string{http.StatusForbidden: "refused", http.StatusUnprocessableEntity: "refused", http.StatusTooManyRequests: "failed"} {
		remove = b.injectFault("/entities/", status)
		b.clickElement("button", "7d")
		b.waitForState(timeline, state)
		b.waitForText(timeline+" [role=alert]", "injected failure")
		b.waitForScript(`!document.querySelector("[data-card=map], .property")`)
		remove()
		b.clickElement("button", "30d")
		b.waitForText("[data-card=map]", "3 of 3 events")
	}

	remove = b.injectFault("/entities/", http.StatusServiceUnavailable)
	b.clickElement("button", "7d")
	b.waitForState(overview, "failed")
	b.waitForState(timeline, "failed")
	remove()
	b.clickElement(timeline+" button", "Try again") // one click retries every card
	b.waitForState(overview, "ready")

	b.replaceText("input[name=to]", "-6d"+kb.Enter)
	b.waitForState(overview, "empty")
	b.waitForState(timeline, "empty")
}

func TestHealthShowsNewRejectsAndUnresponsiveServer(t *testing.T) {
	e := newPopulatedEngine(t)
	b := newTab(t, e, console.Options{})
	b.openPage("")
	b.waitForScript(`(window.setInterval = ((original) => (run) => original(run, 100))(setInterval.bind(window)))`)
	b.clickElement("nav a", "Health")
	b.waitForState("[data-card=rejects]", "empty")
	_, err := e.SendRecords("malformed")
	testutil.RequireNoError(t, err)
	b.waitForScript(`document.querySelectorAll("[data-card=rejects] details").length === 1`)

	remove := b.injectFault("/v1/status", 0)
	b.waitForScript(`(AbortSignal.timeout = ((original) => () => original(1500))(AbortSignal.timeout.bind(AbortSignal)))`)
	b.waitForState("main > .column", "stale")
	b.waitForScript(`document.querySelector("[role=alert]")?.textContent.includes("did not respond within 10 s") && !document.querySelector(".stat")`)
	remove()
	b.waitForState("main > .column", "ready")
}

func TestAudienceActionsUseDisplayedConditions(t *testing.T) {
	e := newPopulatedEngine(t)
	b := newTab(t, e, console.Options{})
	const android, purchases = `seen("os", "android")`, `seen("event", "purchase")`
	b.openPage("audiences?where=" + url.QueryEscape(android))
	b.expectAudienceSize(android)
	remove := b.injectFault("/segments/query", 0)
	b.replaceText("textarea", purchases)
	b.waitForState(".segment-size", "stale")
	b.waitForState("[data-card=retention]", "stale")
	b.clickElement("button", "Download")
	if ids := strings.Fields(string(b.waitForDownload("audience.csv"))); len(ids) != 1+5 {
		t.Errorf("the export has %v, expected a header and the 5 buyers", ids)
	}
	b.clickElement("button", "Save as a label")
	b.replaceText("dialog input", "buyers"+kb.Enter)
	b.waitForText("[data-card=labels]", "buyers5")
	e.MustSendRecords(fmt.Sprintf(`{"device":"new","time":%d,"event":"purchase"}`, time.Now().UnixMilli()))
	remove()
	b.expectAudienceSize(purchases)
}

func TestLabelChangesReloadAudience(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.allowError("400 (Bad Request)")
	b.allowError("412 (Precondition Failed)")
	const where = `label("vip")`
	b.callAPI("PUT /v1/labels/vip", `{"where":"seen('os', 'ios')"}`, nil)
	b.openPage("audiences?where=" + url.QueryEscape(where))
	b.expectAudienceSize(where)
	b.callAPI("PUT /v1/labels/vip", `{"where":"seen('event', 'purchase')"}`, nil)
	b.refocusWindow()
	b.expectAudienceSize(where)

	b.clickElement("button", "Save as a label")
	b.replaceText("dialog input", "vip")
	b.waitForText("dialog .notice", "Its 5 devices")
	b.callAPI("PUT /v1/labels/vip", `{"where":"true"}`, nil)
	b.pressKeys(kb.Enter)
	b.waitForText("dialog [role=alert]", "Someone else")
	b.waitForText("dialog .notice", "Its 20 devices")
	b.pressKeys(kb.Enter)
	b.waitForText(".toast", "Saved 20 devices")
	b.expectAudienceSize(where)

	b.clickElement(`[aria-label="Delete vip"]`, "")
	b.clickElement("dialog button", "Delete")
	b.waitForText("[data-card=audience] [role=alert]", `no label "vip"`)
	b.waitForScript(`!document.querySelector("[data-card=trend]").checkVisibility() && document.activeElement.closest("[data-card=labels]")`)
}

func TestBackRestoresListAndScrollPosition(t *testing.T) {
	e := newPopulatedEngine(t)
	var lines []string
	for i := range 130 {
		lines = append(lines, fmt.Sprintf(`{"device":"..","time":%d}`, time.Now().UnixMilli()-int64(i))) // a URL path cannot have the segment ..
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	b.openPage("entities/device/..")
	for _, eventCount := range []int{80, 120} {
		b.clickElement("button", "Show more events")
		b.waitForScript(`document.querySelectorAll(".event").length === %s`, eventCount)
	}
	b.waitForScript(`(scrollTo(0, 2500), requestAnimationFrame(() => location.hash = "#/health"))`)
	b.waitForText("h1", "Health")
	b.runActions(chromedp.NavigateBack())
	b.waitForScript(`document.querySelectorAll(".event").length === 120 && scrollY === 2500`)
}
