//go:build browser

package console_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
)

func TestConditionsOnMeasuresAndTraits(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	expectCondition := func(where string) {
		t.Helper()
		b.waitForScript(`document.querySelector("textarea").value === %s && !document.querySelector(".condition code")`, where)
		b.expectAudienceSize(where)
	}
	b.openPage("audiences")
	b.pickItems("Add a sum or a count", "sum", "amount")
	b.replaceText(`[aria-label="Value of condition 1"]`, "3"+kb.Enter)
	expectCondition(`sum("amount") > 3`)
	b.selectOption("Window of condition 1", "-30d")
	b.selectOption("Condition 1", "max")
	b.selectOption("Break down by", "trait(tier)")
	b.waitForText("[data-card=breakdown] .bar-row", fmt.Sprint("silver", b.countSegment(`max("amount") > 3 && trait("tier") == "silver"`)))
	b.clickElement("[data-card=breakdown] button", "silver")
	b.clickElement("[data-trait=tier] summary", "")
	b.clickElement("[data-trait=tier] button", "gold")
	expectCondition(`max("amount", "-30d", "now") > 3 && trait("tier") in ["silver", "gold"]`)

	b.openPage("audiences?where=" + url.QueryEscape(`seen("event", "view")`))
	b.selectOption("Condition 1", "count")
	b.selectOption("Comparison of condition 1", "<")
	b.clickElement("[data-trait=score] summary", "")
	b.replaceText("[data-trait=score] input", "2"+kb.Enter)
	expectCondition(`count("event", "view") < 2 && trait("score") >= 2`)
}

func TestLiveLabelListsWhoEnteredAndLeft(t *testing.T) {
	b, e := newShopTab(t, enginetest.Options{})
	b.openPage("audiences?where=" + url.QueryEscape(`trait("tier") == "gold"`))
	b.clickElement("button", "Save as a label")
	b.selectOption("Refresh", "5m")
	b.replaceText("dialog input", "gold"+kb.Enter)
	b.waitForText("[data-card=labels] .bar-row", "goldlive3")

	b.callAPI("PATCH /v1/entities/device/d00/traits", `{"tier":null}`, nil)
	b.callAPI("PATCH /v1/entities/device/d20/traits", `{"tier":"gold"}`, nil)
	e.Options.Clock.Advance(6 * time.Minute)
	testutil.RequireNoError(t, e.LiveLabels().RefreshDueLabels(t.Context()))
	b.clickElement("[data-card=labels] button", "live")
	b.waitForText("dialog", "Refreshes every 5m")
	b.waitForText("dialog tr", "d00leftMar 20, 2026 08:06")
	b.waitForText("dialog tr", "d20enteredMar 20, 2026 08:06")
}
