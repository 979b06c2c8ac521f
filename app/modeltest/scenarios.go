package modeltest

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"spoor/app/maintain"
	"spoor/bitmap"
	"spoor/schema"
)

// RunLifecycle runs every kind of operation on an empty store, and compares it with the model after each step.
func (h *Harness) RunLifecycle(iterations int) {
	w := h.Generator
	step := func(name string, action func()) {
		h.t.Log(name)
		action()
		h.Check(iterations)
		h.CheckAnalytics()
		h.Engine.Verify()
	}
	runMaintenance := func() { h.Maintain() }
	step("first events", func() { h.Post(w.GenerateEvents(150)...) })
	step("late events and duplicates, with warm caches", func() { h.Post(slices.Concat(w.GenerateEvents(80), w.GenerateDuplicates(40))...) })
	step("maintenance", runMaintenance)
	step("events and duplicates after compaction", func() { h.Post(slices.Concat(w.GenerateEvents(60), w.GenerateDuplicates(40))...) })
	step("revisions and superseded duplicates", func() { h.Post(slices.Concat(w.GenerateRevisions(40), w.GenerateDuplicates(30))...) })
	step("library import and maintenance", func() { h.ImportLibrary(); runMaintenance() })
	step("superseded copies of compacted revisions", func() { h.Post(w.GenerateDuplicates(60)...) })
	step("erasures", func() { h.Post(w.GenerateEvents(30)...); h.Erase(FormatEntityID(0)); h.Erase(FormatEntityID(4)) })
	step("resent erased events, and a new event of an erased entity", func() { h.Post(append(w.GenerateDuplicates(40), w.GenerateEvent(FormatEntityID(0), h.Now()+5000))...) })
	step("a purge", runMaintenance)
	step("a rebuild", func() { h.Post(w.GenerateRevisions(10)...); h.rebuildIndex(bitmap.AllDays(), nil) })
	first := h.Engine.Schema().ToDay(schema.Time(w.startMillis))
	step("a rebuild of some days", func() {
		h.Post(w.GenerateEvents(20)...)
		h.rebuildIndex(bitmap.Days{From: first + 2, To: first + 5}, nil)
	})
	step("a rebuild in shards", h.rebuildInShards)
	step("new dimensions", h.addDimensions)
	step("expiry", func() {
		h.Engine.Options.Clock.Advance(time.Duration(h.Model.RetentionDays-5)*24*time.Hour + 9*time.Hour)
	})
	step("maintenance with expiry", func() {
		if h.Post(w.GenerateEvents(30)...); h.Maintain().Expired == 0 {
			h.t.Fatal("nothing expired")
		}
	})
	step("a second erasure, and a restart", func() { h.Erase(FormatEntityID(0)); runMaintenance(); h.Open(h.Engine.Options) })
}

func (h *Harness) rebuildIndex(days bitmap.Days, dimensions []string) {
	h.RunMaintenance(maintain.Options{Workers: 2, Rebuild: &maintain.Rebuild{Days: days, Dimensions: dimensions}})
}

func (h *Harness) rebuildInShards() {
	const count = 3
	for number := count; number > 0; number-- {
		report := h.RunMaintenance(maintain.Options{Workers: 2, Rebuild: &maintain.Rebuild{Days: bitmap.AllDays()}, Shard: &maintain.Shard{Number: number, Count: count}})
		if report.Unfinished != (number > 1) {
			h.t.Fatalf("after shard %d of %d, counting down, unfinished is %v", number, count, report.Unfinished)
		}
		h.Check(1)
	}
}

func (h *Harness) addDimensions() {
	m := h.Model
	h.Post(h.Generator.GenerateEvents(20)...)
	m.Indexed, m.Entities = append(slices.Clip(m.Indexed), "props.cart.price", "app+code"), append(slices.Clip(m.Entities), "tags")
	m.Indexed = slices.DeleteFunc(m.Indexed, func(name string) bool { return name == "tags" })
	h.Open(h.Engine.Options)
	h.Post(h.Generator.GenerateEvents(20)...)
	h.Maintain()
	h.rebuildIndex(bitmap.AllDays(), []string{"app+code", "tags"})
	h.sendRequest(http.MethodPost, "/v1/segments/query", object{"where": "true", "breakdown": "props.cart.price"}, http.StatusBadRequest, new(object))
	h.checkSegment(condition{`seen("props.cart.price", 1)`, func(events []*event) bool { // its bitmaps are incomplete, so it is scanned
		return slices.ContainsFunc(events, func(e *event) bool { return e.hasValue("props.cart.price", "1") })
	}}, "", newUnboundedWindow(), 1)
	h.rebuildIndex(bitmap.AllDays(), []string{"props.cart.price"})
}

// RunHotEntity gives one entity and one cell tower more events than a reader decodes at once, in batches that overlap in time, so that they
// are stored in overflow blocks and read as several merged batches.
func (h *Harness) RunHotEntity() {
	const id, tower, count, batches = "busy", "lte-310-260-77-123456", 68_000, 4
	m, start := h.Model, h.Now()-3*3_600_000
	line := func(n, revision int) string {
		return fmt.Sprintf(`{%q:%q,%q:%d,%q:%d,"revision":%d,"amount":%d.5,"cell":[{"radio":"lte","mcc":310,"mnc":260,"area":77,"cell":%d}]}`,
			m.Entity, id, m.Time, start+int64(n/2*300), m.ID, n+1, revision, n%7+revision, 123456+revision)
	}
	post := func(from, step, revision int) {
		var lines []string
		for n := from; n < count; n += step {
			lines = append(lines, line(n, revision))
		}
		h.Engine.MustSendRecords(lines...)
		m.Add(lines...)
	}
	check := func(name string) {
		h.t.Log(name)
		primary := h.newSubject(m.Entity, id)
		h.checkProfile(primary.withStartTime(0))
		h.checkSeries(h.withRandomWindow(primary), "amount", "1h")
		h.checkTimeline(h.withRandomWindow(primary))
		linked := h.newSubject("cell", tower)
		h.checkValues(h.withRandomWindow(linked))
		h.checkProfile(linked.withStartTime(0))
		h.checkTimeline(linked.withStartTime(linked.events[count*9/10].time))
	}
	for batch := range batches {
		post(batch, batches, 0)
	}
	post(0, 50, 0)
	check("a hot entity")
	h.Maintain()
	post(3, 40, 1)
	h.Maintain()
	post(0, 30, 0)
	check("compacted, revised, compacted again and duplicated")
	h.Engine.Verify()
	h.Erase(id)
	h.Maintain()
	h.CheckEntity("cell", tower)
	h.Engine.Verify()
}
