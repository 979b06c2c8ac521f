//go:build browser

package console_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"spoor/app/server/console"
	"spoor/internal/testutil"
	"spoor/query/expr"
	"spoor/query/rule"
)

func TestRuleDraftSurvivesNavigationAndConflict(t *testing.T) {
	e := newPopulatedEngine(t)
	publish := func(d expr.Definition) {
		_, err := e.Rules.Publish(t.Context(), "busy", d)
		testutil.RequireNoError(t, err)
	}
	publish(expr.Definition{Expr: "count() > 1", Message: "line 1\nline 2"})
	b := newTab(t, e, console.Options{})
	b.allowError("412 (Precondition Failed)")
	b.allowError("404 (Not Found)")
	b.openPage("rules/busy")
	b.replaceText("[name=description]", "mine")
	b.replaceText("[name=params]", `{"n":{"type":"int","default":1}}`)
	b.clickElement("nav a", "Health")
	b.waitForText("h1", "Health")
	b.runActions(chromedp.NavigateBack())
	b.waitForText("[name=description]", "mine")
	b.runActions(chromedp.Reload())
	b.waitForText("[name=params]", `"default":1`)

	b.clickElement("button", "Publish")
	b.waitForText("dialog ins", "mine")
	publish(expr.Definition{Expr: "count() > 2", Notify: "ops"})
	b.clickElement("dialog button", "Publish")
	b.waitForText("dialog [role=alert]", "version 2 live")
	b.waitForText("dialog .notice", "turns off the rule's alerts to ops")
	b.clickElement("dialog button", "Publish")
	b.waitForText("[data-card=history] tr:has(.badge) del", "ops")
	var live rule.Rule
	if b.callAPI("GET /v1/rules/busy", "", &live); live.Version != 3 || live.Description != "mine" || live.Message != "line 1\nline 2" {
		t.Errorf("the live rule is %+v, expected the draft as version 3", live)
	}

	b.clickElement("button", "Roll back to version 2")
	b.waitForText("dialog ins", "ops")
	publish(expr.Definition{Expr: "count() > 4"})
	b.clickElement("dialog button", "Roll back")
	b.waitForText("dialog [role=alert]", "nothing was done")
	b.pressKeys(kb.Escape)
	b.waitForText("textarea[name=expression]", "count() > 4")

	b.clickElement("button", "Delete")
	b.clickElement("dialog button", "Delete")
	b.waitForText("[data-card=rules]", "No rules yet")
	b.clickElement("button", "Publish")
	b.replaceText("dialog input", "  "+kb.Enter)
	b.waitForScript(`document.querySelector("dialog input").validity.patternMismatch`)
}

func TestUploadReportsOutcome(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.allowError("400 (Bad Request)")
	path := filepath.Join(t.TempDir(), "ids.csv")
	chooseFile := func(content string) {
		testutil.RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		b.runActions(chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{path}))
	}
	b.openPage("audiences")
	b.clickElement(`[aria-label="Upload a list of ids"]`, "")
	chooseFile("")
	b.replaceText("dialog input", "list"+kb.Enter)
	b.waitForText("dialog [role=alert]", "select “Allow an empty list”")
	chooseFile("name,device\na,d01\nb,unseen\nc,00000000-0000-0000-0000-000000000000\n")
	b.clickElement("dialog button", "Save")
	b.waitForText(".toast", "Saved 1 device from the column device. 1 unknown id will join when first seen. Ignored 1 row")
	b.clickElement(`[aria-label="Download list"]`, "")
	b.waitForText("dialog", "omits 1 uploaded id")
	b.pressKeys(kb.Escape)

	removeDelay := b.injectFault("/labels/other", 0)
	b.injectFault("/labels/other", http.StatusServiceUnavailable)
	b.clickElement(`[aria-label="Upload a list of ids"]`, "")
	chooseFile("d01\n")
	b.replaceText("dialog input", "other"+kb.Enter+kb.Escape)
	b.waitForScript(`!document.querySelector("dialog")`)
	removeDelay()
	b.waitForText("dialog [role=alert]", "injected failure")
}

func TestConditionControls(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.openPage("audiences?where=" + url.QueryEscape(`seen("os", ["ios", "android"])`))
	b.selectOption("Join android in condition 1", "and")
	b.expectAudienceSize(`seen("os", "ios") && seen("os", "android")`)
	x, y := b.locateElement(`[aria-label="Remove condition 1"]`, "", 0.5)
	b.runActions(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	b.expectAudienceSize(`seen("os", "android")`)
	b.waitForScript(`document.activeElement.closest(".conditions")`)
}

func TestMapClickToleratesPointerMovement(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.openPage("entities/device/d01")
	x, y := b.locateElement("a > .cluster", "", 0.5)
	b.runActions(chromedp.DragAndDropXY(x, y, x+1, y, 1))
	b.waitForText(".identity .badge", "place")
}
