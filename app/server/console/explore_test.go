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

	"spoor/app/engine/enginetest"
	"spoor/app/server/console"
	"spoor/query"
	"spoor/store/storetest"
)

// marchWindow starts on a Tuesday, so that it splits a week.
const marchWindow = "from=2026-03-03&to=2026-03-13"

// newShopTab stores 24 devices with a session on every third day, near midnight in Shanghai. Fewer reach each step of view, cart and
// purchase. Every sixth has no brand, and the first 8 have traits.
func newShopTab(t *testing.T, o enginetest.Options) (*tab, *enginetest.Engine) {
	o.Timezone, o.Clock = "Asia/Shanghai", enginetest.NewClock("2026-03-20T00:00:00Z")
	e := enginetest.New(t, o)
	var lines []string
	for d := range 24 {
		brand := []string{``, `"brand":"acme",`, `"brand":"acme",`, `"brand":"zenith",`, `"brand":"acme",`, `"brand":"zenith",`}[d%6]
		for day := 2 + d%3; day < 4+d/2; day += 3 {
			start := time.Date(2026, 3, day, 15+d%2, 10, 0, 0, time.UTC)
			for step, event := range []string{`"view"`, `"cart"`, fmt.Sprintf(`"purchase","amount":%d.5`, d)}[:1+min(d%5, 2)] {
				lines = append(lines, fmt.Sprintf(`{"device":"d%02d","time":%d,%s"event":%s,"position":{"lat":39.9%d,"lon":116.4,"accuracy":10}}`,
					d, start.Add(time.Duration(step*(10+d))*time.Second).UnixMilli(), brand, event, min(d%4, 2)))
			}
		}
	}
	e.MustSendRecords(lines...)
	b := newTab(t, e, console.Options{})
	for d := range 8 {
		b.callAPI(fmt.Sprintf("PATCH /v1/entities/device/d%02d/traits", d), fmt.Sprintf(`{"tier":%q,"score":%d}`, []string{"gold", "silver", "silver"}[d%3], d), nil)
	}
	return b, e
}

// pickItems opens the picker with the accessible name label, and clicks an item in each of its menus.
func (t *tab) pickItems(label string, items ...string) {
	t.t.Helper()
	t.clickElement(fmt.Sprintf("button[aria-label=%q]", label), "")
	for _, item := range items {
		t.clickElement(".menu [role=option] > :first-child", item)
	}
}

// queryAggregate returns the API's rows for marchWindow. options are further members of the request.
func (t *tab) queryAggregate(options string) [][]any {
	t.t.Helper()
	var response struct{ Rows [][]any }
	if t.callAPI("POST /v1/aggregates/query", `{"from":"2026-03-03","to":"2026-03-13",`+options+`}`, &response); len(response.Rows) == 0 {
		t.t.Fatalf("the aggregate %s has no rows", options)
	}
	return response.Rows
}

// expectTable waits until the table's cells are rows, whose times must be midnights in Shanghai.
func (t *tab) expectTable(rows [][]any) {
	t.t.Helper()
	var cells []string
	for _, row := range rows {
		for _, value := range row {
			text := strings.Replace(fmt.Sprint(value), "<nil>", "(none)", 1)
			if midnight, err := time.Parse(time.RFC3339, text); err == nil {
				text = midnight.Add(8 * time.Hour).Format(time.DateOnly)
			}
			cells = append(cells, text)
		}
	}
	t.waitForScript(`[...document.querySelectorAll("[data-state=ready] [data-card=table] td:not(:last-child)")].map((cell) => cell.textContent).join() === %s`, strings.Join(cells, ","))
}

// listAudienceSizes returns the API's count for each link to an audience that matches selector.
func (t *tab) listAudienceSizes(selector string) (counts []int) {
	t.t.Helper()
	t.waitForText(selector, "")
	for where := range strings.SplitSeq(t.waitForScript(`[...document.querySelectorAll(%s)].map((link) => new URLSearchParams(link.hash.split("?")[1]).get("where")).join("\n")`, selector), "\n") {
		counts = append(counts, t.countSegment(where))
	}
	return counts
}

func TestAggregateBuiltByClickingMatchesAPI(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	b.openPage("explore?" + marchWindow)
	b.waitForText("[data-card=chart] .stat", fmt.Sprint("devices", b.queryAggregate(`"metrics":["entities"]`)[0][0]))
	b.pickItems("Add a filter", "event", "purchase")
	b.pickItems("Add a metric", "sum", "amount")
	b.pickItems("Add a filter")
	b.pressKeys("amou" + kb.Enter)
	b.replaceText(`.menu input[placeholder$=amount]`, "3")
	b.clickElement(".menu [role=option]", "> 3")
	b.pickItems("Add a group", "brand")
	const options = `"match":{"event":"purchase","amount":{"gt":3}},"group_by":["brand"],"metrics":["entities","sum(amount)"]`
	rows := b.queryAggregate(options + `,"order_by":"sum(amount)"`)
	b.expectTable(rows)
	b.waitForText(".ranking", fmt.Sprintf("%v%v", rows[0][0], rows[0][2]))

	b.selectOption("Step", "1d")
	b.openPage(b.waitForScript(`location.hash.slice(2)`)) // reload from the URL, as for a shared link
	rows = b.queryAggregate(options + `,"step":"1d"`)
	b.expectTable(rows)
	b.waitForScript(`(document.querySelector(".chart").focus(), true)`)
	b.pressKeys(kb.Home)
	b.waitForText(".tooltip", "2026-03-03")
	b.waitForText(".tooltip .reading", fmt.Sprintf("%v%v", rows[0][1], rows[0][3]))
	b.clickElement("[data-card=table] button", "CSV")
	if csv := string(b.waitForDownload("aggregate.csv")); !strings.HasPrefix(csv, "time,brand,entities,sum(amount)") || strings.Count(csv, "\n") != 1+len(rows) {
		t.Errorf("got the CSV %q, expected %d rows", csv, len(rows))
	}
	var replayed struct{ Rows [][]any }
	_, args := b.readCurlCommand("table")
	b.callAPI("POST /v1/aggregates/query", args[len(args)-1], &replayed)
	b.expectTable(replayed.Rows)

	b.injectFault("/aggregates/", http.StatusServiceUnavailable)
	b.selectOption("Step", "1w")
	b.waitForState(".columns.builder", "failed")
	b.waitForScript(`!document.querySelector("[data-card=table], [data-card=chart]")`)
}

func TestAggregateRowOpensAudienceOfSameSize(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	const where = `seen("brand", "acme") || seen("event", "cart")`
	for step, dimension := range map[string]string{"1h": "district", "1d": "trait(tier)", "1w": "event", "1mo": "place"} {
		b.openPage(fmt.Sprintf("explore?%s&step=%s&group_by=[%q]&where=%s", marchWindow, step, dimension, url.QueryEscape(where)))
		rows := b.queryAggregate(fmt.Sprintf(`"where":%q,"step":%q,"group_by":[%q],"metrics":["entities"]`, where, step, dimension))
		counts := b.listAudienceSizes("[data-card=table] .audience-link")
		for i, row := range rows[:min(len(rows), 25)] {
			if i >= len(counts) || row[2] != float64(counts[i]) {
				t.Fatalf("with the step %s, got audiences of %v for the rows %v", step, counts, rows)
			}
		}
	}
	b.openPage("explore?" + marchWindow + `&group_by=["brand"]`)
	b.clickElement("[data-card=table] td button", "") // no condition selects the events without a brand
	b.replaceText("dialog input", "unbranded"+kb.Enter)
	b.waitForText(".size", fmt.Sprintf("%vdevices", b.queryAggregate(`"group_by":["brand"],"metrics":["entities"],"order_by":"entities"`)[2][1]))
}

func TestFunnelMatchesAPI(t *testing.T) {
	b, _ := newShopTab(t, enginetest.Options{})
	b.openPage("explore?" + marchWindow)
	b.clickElement("main a", "Funnel")
	for _, event := range []string{"view", "purchase", "cart"} {
		b.pickItems("Add a step", event)
	}
	b.clickElement(`[aria-label="Move step 3 up"]`, "")
	b.selectOption("Time to convert", "5m")
	b.pickItems("Choose a breakdown", "brand")
	var funnel query.Funnel
	b.callAPI("POST /v1/funnels/query", `{"from":"2026-03-03","to":"2026-03-13","steps":[{"event":"view"},{"event":"cart"},{"event":"purchase"}],"within":"5m","breakdown":"brand"}`, &funnel)
	group, steps := funnel.Breakdown[0], funnel.Steps
	b.waitForText("[data-card=breakdown] tr", fmt.Sprintf("%s%d%d", group.Value, group.Steps[0].Count, group.Steps[1].Count))
	b.waitForText("[data-card=funnel] .stat", fmt.Sprintf("%d of %d devices", steps[2].Count, steps[0].Count))
	reached, dropped := b.listAudienceSizes(".funnel a.reached"), b.listAudienceSizes(".funnel a.dropped")
	for i, step := range steps {
		selector := fmt.Sprintf(".funnel li:nth-child(%d)", i+1)
		if b.waitForText(selector+" a.reached", fmt.Sprintf("%d devices", step.Count)); reached[i] != int(step.Count) {
			t.Errorf("step %d opens an audience of %d, expected %d", i+1, reached[i], step.Count)
		}
		if i > 0 {
			b.waitForText(selector+" a.dropped", fmt.Sprintf("%d dropped off", dropped[i-1]))
			b.waitForText(selector, fmt.Sprintf("Median %d s", int(*step.MedianSeconds+0.5)))
		}
	}
	b.clickElement("[data-card=funnel] button", "CSV")
	if csv := string(b.waitForDownload("funnel.csv")); strings.Count(csv, "\n") != 4 {
		t.Errorf("got the CSV %q, expected a header and 3 steps", csv)
	}
	b.clickElement(".funnel a.dropped", "")
	b.waitForText(".size", fmt.Sprintf("%ddevices", steps[0].Count-steps[1].Count))
	b.runActions(chromedp.NavigateBack())
	b.waitForText("[data-card=funnel]", "Conversion")
}

func TestTimedOutQueryRunsInBackground(t *testing.T) {
	s := &faultyStore{Store: storetest.NewMemory()}
	b, _ := newShopTab(t, enginetest.Options{Store: s})
	const where = `sum("amount") > 20`
	expectedCount, rows := b.countSegment(where), b.queryAggregate(`"group_by":["event"],"metrics":["entities"],"order_by":"entities"`)
	removeFault := b.injectFault("/segments/query", http.StatusUnprocessableEntity)
	s.blocksEvents.Store(true)
	b.openPage("audiences?where=" + url.QueryEscape(where))
	b.clickElement("[data-card=audience] button", "Run in the background")
	b.waitForText(".run-progress", "shards are done")
	b.clickElement(".run-progress button", "Cancel")
	b.waitForText(".empty", "The run was cancelled")
	var listed struct{ Runs []struct{ State string } }
	if b.callAPI("GET /v1/runs", "", &listed); len(listed.Runs) != 1 || listed.Runs[0].State != "cancelled" {
		t.Errorf("got the runs %v, expected one that is cancelled", listed.Runs)
	}

	b.clickElement("[data-card=audience] button", "Run in the background")
	b.waitForText(".run-progress", "")
	b.clickElement("nav a", "Rules")
	b.runActions(chromedp.NavigateBack())
	b.waitForText(".run-progress", "")
	s.blocksEvents.Store(false)
	b.waitForText(".size", fmt.Sprintf("%ddevices", expectedCount))
	removeFault()
	b.clickElement(".run-note button", "Refresh")
	b.waitForText("[data-card=members] a", "d")

	b.injectFault("/aggregates/query", http.StatusUnprocessableEntity)
	b.openPage("explore?" + marchWindow + `&group_by=["event"]`)
	b.clickElement("button", "Run in the background")
	b.expectTable(rows)
	b.clickElement("[data-card=table] button", "CSV")
	b.waitForDownload("aggregate.csv")
}
