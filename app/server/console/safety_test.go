//go:build browser

package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"spoor/app/access"
	"spoor/app/server/console"
	"spoor/query/expr"
)

const markup = `<b id=planted>x</b>'"; $(echo ran) /?#%&`

// readCurlCommand opens a card's curl command, and returns its text and its arguments as parsed by sh.
func (t *tab) readCurlCommand(card string) (string, []string) {
	t.t.Helper()
	t.clickElement("[data-card="+card+"] > header .curl", "")
	command := t.waitForText("dialog pre", "curl")
	t.pressKeys(kb.Escape)
	args, err := exec.Command("sh", "-c", `SPOOR_API_KEY=variable; curl() { printf '%s\n' "$@"; }; `+command).Output()
	if err != nil {
		t.t.Fatalf("%s: %v", command, err)
	}
	return command, strings.Split(strings.TrimSpace(string(args)), "\n")
}

func TestEveryPageEscapesMarkup(t *testing.T) {
	e := newPopulatedEngine(t)
	quoted := strconv.Quote(markup)
	e.MustSendRecords(fmt.Sprintf(`{"device":%s,"time":%d,"event":%[1]s,"app":%[1]s,%[1]s:%[1]s,"__proto__":1,"wifi":[{"bssid":%[3]q,"ssid":%[1]s}]}`, quoted, time.Now().UnixMilli(), sharedBSSID))
	_, recordErr := e.SendRecords(markup)
	_, labelErr := e.Querier.SaveSegment(t.Context(), markup, "true")
	_, ruleErr := e.Rules.Publish(t.Context(), "echo", expr.Definition{Expr: `latest("app") + ` + quoted, Description: markup})
	if recordErr != nil || labelErr != nil || ruleErr != nil {
		t.Fatal(recordErr, labelErr, ruleErr)
	}
	b, id, where := newTab(t, e, console.Options{}), url.PathEscape(markup), fmt.Sprintf(`seen("app", %s)`, quoted)
	asQuery := strings.ReplaceAll(id, "&", "%26")
	checkPage := func(fragment string, selectors ...string) {
		t.Helper()
		b.openPage(fragment)
		for _, selector := range selectors {
			if parent, isCollapsed := strings.CutSuffix(selector, " .details"); isCollapsed {
				b.clickElement(parent+" summary", "")
			}
			b.waitForText(selector, "<b id=planted>")
		}
		b.waitForScript(`!document.querySelector("#planted")`)
		b.runActions(chromedp.EmulateViewport(380, 800))
		b.waitForScript(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`)
		b.runActions(chromedp.ResetViewport())
	}
	checkPage("?q="+asQuery, "[data-card=matches] a")
	checkPage("entities/wifi/"+sharedBSSID, "[data-dimension=device] a")
	checkPage("rules/echo?id="+asQuery, ".rule-item", "textarea", "output", "[data-card=dry-run] td", "[data-card=history] td")
	checkPage("health", "[data-card=rejects] .details")
	checkPage("entities/device/"+id, "h1", ".property span", ".property.tag", ".event .details")
	if _, args := b.readCurlCommand("activity"); len(args) != 1 {
		t.Errorf("unexpected shell arguments %q", args)
	} else if requested, err := url.Parse(args[0]); err != nil || requested.Path != "/v1/entities/device/"+markup+"/overview" {
		t.Errorf("the command requests the unexpected URL %s", args[0])
	}
	b.callAPI("PATCH /v1/entities/device/"+id+"/traits", fmt.Sprintf(`{%s:%[1]s}`, quoted), nil)
	b.callAPI("PUT /v1/geofences/"+id, formatSquare("", 39.93), nil)
	checkPage("entities/device/"+id, ".traits dt", ".traits a")
	checkPage("map?geofence="+asQuery, "[data-card=geofences] button", "[data-card=footfall] h2", ".canvas .name")
	match := url.QueryEscape(fmt.Sprintf(`{"app":[%s]}`, quoted))
	checkPage(`explore?step=1d&group_by=["app"]&match=`+match, ".chip", ".legend", "[data-card=table] td")
	checkPage("explore/funnel?breakdown=app&steps=["+match+",{}]", ".step", ".funnel", "[data-card=breakdown] td")
	checkPage("audiences?by=app&where="+url.QueryEscape(where), ".chip", "[data-card=breakdown]", "[data-card=members] a", "[data-card=labels]", "[data-dimension=app]")
	var body struct{ Where string }
	if _, args := b.readCurlCommand("audience"); json.Unmarshal([]byte(args[len(args)-1]), &body) != nil || body.Where != where {
		t.Errorf("unexpected shell arguments %q", args)
	}
}

func TestConsolePromptsForKeyAndNeverDisplaysIt(t *testing.T) {
	e := newPopulatedEngine(t)
	_, secret, err := e.Keys.Create(t.Context(), access.Key{Name: "analyst", Scopes: []access.Scope{access.Read}})
	if err != nil {
		t.Fatal(err)
	}
	b := newTab(t, e, console.Options{})
	b.allowError("401 (Unauthorized)")
	b.allowError("403 (Forbidden)")
	b.openPage("entities/device/d01")
	b.waitForText("dialog", "API key")
	b.pressKeys(kb.Escape)
	b.clickElement("button", "Enter a key")
	b.replaceText("dialog input", "wrong"+kb.Enter)
	b.waitForText("dialog [role=alert]", "rejected the API key")
	b.replaceText("dialog input", secret+kb.Enter)
	b.waitForText("[data-card=activity]", "Events3")
	if command, args := b.readCurlCommand("timeline"); strings.Contains(command, secret) || !slices.Contains(args, "Authorization: Bearer variable") {
		t.Errorf("the command is %s", command)
	}
	b.waitForScript(`!(location.href + document.documentElement.outerHTML + JSON.stringify(localStorage)).includes(%s)`, secret)
	b.clickElement("nav a", "Health")
	b.waitForText("[role=alert]", "Use another key")
}

func TestEmptyStatesShowHints(t *testing.T) {
	b := newTab(t, newPopulatedEngine(t), console.Options{})
	b.allowError("404 (Not Found)")
	b.allowError("400 (Bad Request)")
	for fragment, hint := range map[string]string{
		"entities/device/nobody": "Search every type", "entities/device/d01?to=2001-01-01": "Show all history", "entities/device/d01?from=7d": "write -7d",
		"?q=nobody": "build an audience", "audiences?where=false": "Loosen the conditions", "rules/none": "start a new one", "elsewhere": "Start from Search", "%zz": "Start from Search",
		"explore?step=1d&to=2001-01-01": "Choose more days", "explore/funnel": "Add the first step", "explore?match={": "Start from Search", "map?where=false": "a wider audience",
	} {
		b.openPage(fragment)
		b.waitForText("main", hint)
	}
}

func TestTilesLoadFromConfiguredHost(t *testing.T) {
	var requested atomic.Value
	tiles := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requested.Store(r.URL.Path + " " + r.Referer())
		w.Header().Set("Content-Type", "image/svg+xml")
		fmt.Fprint(w, `<svg xmlns="http://www.w3.org/2000/svg"/>`)
	}))
	t.Cleanup(tiles.Close)
	o := console.Options{MapCredit: "Tiles of our own"}
	if err := o.MapTiles.UnmarshalText([]byte(tiles.URL + "/{z}/{x}/{y}.svg")); err != nil {
		t.Fatal(err)
	}
	b := newTab(t, newPopulatedEngine(t), o)
	b.allowError("outside request: " + tiles.URL)
	b.openPage("entities/device/d01")
	b.waitForText(".legend", o.MapCredit)
	b.waitUntil("a tile", func() bool { return requested.Load() != nil })
	var z, x, y int
	var referrer string
	// At zoom 14, 39.91 N 116.4 E is in tile 13489, 6208.
	if _, err := fmt.Sscanf(requested.Load().(string), "/%d/%d/%d.svg %s", &z, &x, &y, &referrer); err != nil || z != 14 || x < 13487 || x > 13491 || y < 6206 || y > 6210 || referrer != b.url+"/" {
		t.Errorf("unexpected tile request %v", requested.Load())
	}
}
