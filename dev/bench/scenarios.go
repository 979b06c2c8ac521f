//go:build linux

package main

import (
	"fmt"
	"slices"

	"spoor/app/demo/city"
)

// scenario is a data set and the steps to run on it, starting from an empty store.
type scenario struct {
	name  string
	data  func(*environment) error
	steps []step
	env   []string
}

const (
	device  request = "GET /v1/entities/device/{device}"
	tower   request = "GET /v1/entities/cell/{cell}"
	station request = "GET /v1/entities/station/"
	segment request = "POST /v1/segments/query "

	week         = "'2026-03-24', '2026-03-31'"
	audience     = `{"where":"seen('app', '{app}', ` + week + `) && seen('os', 'android') && !seen('event', 'purchase', ` + week + `)"`
	fiveCallRule = `{"expr":"[count('event', 'purchase'), distinct('wifi'), latest('os'), sum('amount'), days('app', 'com.example.app0')]"}`
)

func listScenarios() []scenario {
	var (
		defaultCity = shape{}.writeFiles
		empty       = step{do: (*environment).newStore}
		stop        = step{do: (*environment).stopServer}
		library     = newLineCountStep("library import", "row", "wifi.csv cells.csv", "library", "import", "wifi.csv", "cells.csv")
		ingest      = newIngestStep("ingest", "ingest", "events.jsonl")
		maintain    = newEventJobStep("maintain", "maintain")
		addMore     = newSetupStep(newEventJobStep("", "ingest", "more.jsonl"))
		profile     = newQueryStep("profile", device)
		timeline    = newQueryStep("timeline", device+"/timeline?limit=50")
		versions    = newQueryStep("versions", device+"/dimensions/wifi?step=1h")
		overview    = newQueryStep("console: overview", device+"/overview")
		visitors    = newQueryStep("cell's visitors", tower+"/dimensions/device?limit=100").withGrowingUnit()
		seen        = newQueryStep("segment: seen", segment+audience+"}").withGrowingUnit()
		days        = newQueryStep("segment: days", segment+`{"where":"days('app', '{app}') >= 3"}`).withGrowingUnit()
		breakdown   = newQueryStep("segment: breakdown", segment+audience+`,"breakdown":"model"}`).withGrowingUnit()
	)
	// newLifecycleSteps ingests, runs queries before and after compaction, and ends with a small maintenance run.
	newLifecycleSteps := func(queries ...step) []step {
		uncompacted := slices.Clone(queries)
		for i := range uncompacted {
			uncompacted[i].name += ", uncompacted"
		}
		return slices.Concat([]step{library, ingest, newServeStep("")}, uncompacted, []step{stop, maintain, newStoreSizeStep("size, with library"), newServeStep("")}, queries,
			[]step{stop, addMore, newSingleRunStep("maintain 1,000 more", "maintain")})
	}
	formats := []step{}
	for _, format := range []string{"json", "jsonl.gz", "jsonl.zst", "csv", "tsv", "parquet"} {
		formats = append(formats, empty, newSetupStep(library), newIngestStep("ingest "+format, "ingest", "events."+format))
	}
	rules := []step{newSetupStep(library), newServeStep("")}
	for i := range 100 {
		notify := ""
		if i%10 == 0 {
			notify = `,"notify":"bench"`
		}
		rules = append(rules, newRequestStep(request(fmt.Sprintf(`PUT /v1/rules/r%d {"expr":"count('event', 'purchase', '-1d', 'now') > %d"%s}`, i, 1+i/10, notify))))
	}

	return []scenario{
		{name: "city", data: defaultCity, steps: append(newLifecycleSteps(profile, timeline, newQueryStep("wifi's visitors", "GET /v1/entities/wifi/{wifi}/dimensions/device").withGrowingUnit(), seen, breakdown),
			newSingleRunStep("maintain again", "maintain"),
			newServeStep("serve: start"), newColdQueryStep("profile, cold", device), newColdQueryStep("breakdown, cold", segment+audience+`,"breakdown":"model"}`).withGrowingUnit(),
			versions, visitors, newQueryStep("place's profile", "GET /v1/entities/place/{place}").withGrowingUnit(),
			newQueryStep("batch of 50", `POST /v1/entities/device/batch {"ids":{devices}}`),
			days, newQueryStep("segment: near", segment+`{"where":"near({point}, 500)"}`).withGrowingUnit(),
			newQueryStep("segment: 100 members", segment+audience+`,"members":100}`).withGrowingUnit(),
			newQueryStep("geolocate", `POST /v1/geolocate {"wifiAccessPoints":[{"macAddress":"{wifi}"}],"cellTowers":[{tower}]}`),
			overview, newQueryStep("console: search", "GET /v1/search?q={device}"), newQueryStep("console: examples", "GET /v1/examples"),
			newQueryStep("console: top values", "GET /v1/dimensions/app").withGrowingUnit(), newQueryStep("console: trend", "POST /v1/segments/trend "+audience+"}").withGrowingUnit(),
			newQueryStep("console: status", "GET /v1/status"),
			newSingleRunStep("command: profile, through serve", "profile", "{device}"), stop,
			newSingleRunStep("command: profile", "profile", "{device}"), newSingleRunStep("command: timeline", "timeline", "{device}"),
			newSingleRunStep("command: segment", "segment", "seen('app', '{app}')").withGrowingUnit(),
		)},
		{name: "jobs", data: defaultCity, steps: []step{
			newSetupStep(library), newSetupStep(ingest), newSetupStep(maintain), newEventJobStep("rebuild", "bitmap", "rebuild"), newEventJobStep("verify", "verify"),
			newEventJobStep("export jsonl", "export", "-o", "out.jsonl"), newEventJobStep("export parquet", "export", "-o", "out.parquet"),
			newEventJobStep("export cells", "export", "--cells", "-o", "out.parquet"),
			{do: listMembers}, newLineCountStep("export members", "device", "members.csv", "export", "members", "true", "-o", "out.csv"),
			newLineCountStep("label: bulk load", "device", "members.csv", "bitmap", "load", "members.csv"),
			newServeStep(""), {name: "label: put", unit: "device", do: putLabel},
			newQueryStep("label: in a segment", segment+`{"where":"label('all') && seen('app', '{app}')"}`).withGrowingUnit(), stop,
			newEventJobStep("backup", "backup", "out.backup"),
			newSingleRunStep("erase 10", "erase", "--file", "few.csv"), newSingleRunStep("maintain after erasing", "maintain"),
			empty, newEventJobStep("restore", "restore", "out.backup"),
		}},
		{name: "formats", data: writeFormats, steps: formats[1:]},
		{name: "http", data: defaultCity, steps: []step{
			newSetupStep(library), newServeStep(""), newPostStep("post 1,000 at a time", 1000, 1, 1000),
			newQueryDuringIngestStep("profile during duplicates", "events.jsonl", device), newQueryDuringIngestStep("segment during duplicates", "events.jsonl", segment+audience+"}"),
			empty, newSetupStep(library), newServeStep(""), newPostStep("post 1 at a time, 2 clients", 1, 2, 10),
			empty, newSetupStep(library), newServeStep(""), newGatewayStep("gateway, JSON, 100 connections", "events.jsonl", 100),
		}},
		{name: "kafka", data: defaultCity, steps: []step{
			newSetupStep(library), newConsumeStep("consume 8 partitions", 8), empty, newSetupStep(library), newConsumeStep("consume 1 partition", 1),
		}},
		{name: "rules", data: defaultCity, steps: append(rules,
			newPostStep("post, 100 rules, 10 alerting", 1000, 1, 1000), step{name: "alerts' backlog", unit: "event", do: waitUntilIdle},
			newRequestStep("PUT /v1/rules/five "+fiveCallRule),
			profile, newQueryStep("rule of five calls", "GET /v1/rules/five/results/{device}"),
			newQueryStep("rule, batch of 50", `POST /v1/rules/five/results {"ids":{devices}}`), step{name: "rule over everyone", unit: "event", do: runRule},
		)},
		{name: "passes", data: defaultCity, steps: []step{newSetupStep(library), newIncrementalMaintenanceStep("maintain in 10 runs", 10), newStoreSizeStep("size, with library")}},
		{name: "learned", data: defaultCity, steps: []step{
			newIngestStep("ingest, no library", "ingest", "events.jsonl"), newEventJobStep("learn and backfill", "maintain"),
			newEventJobStep("library export", "library", "export"),
			newIngestStep("ingest again, learned library", "ingest", "events.jsonl"), newEventJobStep("maintain the duplicates", "maintain"),
			empty, newSetupStep(library), newSetupStep(ingest), newIngestStep("ingest again, imported library", "ingest", "events.jsonl"),
		}},
		{name: "single", data: shape{options: func(o *city.Options) { o.Burst = 1 }}.writeFiles, steps: newLifecycleSteps(profile)},
		{name: "new-devices", env: []string{"SPOOR_CACHE_MB=16"}, steps: newLifecycleSteps(profile, seen),
			data: shape{options: func(o *city.Options) { o.Events, o.Devices, o.Burst = o.Events/8, o.Events/4, 1 }}.writeFiles},
		{name: "hot-device", data: shape{options: func(o *city.Options) { o.Devices = 1 }}.writeFiles,
			steps: newLifecycleSteps(profile.withGrowingUnit(), timeline, overview.withGrowingUnit())},
		{name: "hot-tower", data: shape{event: useSingleTower}.writeFiles, steps: newLifecycleSteps(visitors, newQueryStep("segment: the cell", segment+`{"where":"seen('cell', '{cell}')"}`).withGrowingUnit())},
		{name: "year", data: shape{options: func(o *city.Options) { o.Start, o.Days, o.Devices = o.Start.AddDate(0, 0, 30-365), 365, 200 }}.writeFiles,
			steps: newLifecycleSteps(profile.withGrowingUnit(), timeline, days, breakdown)},
		{name: "wide", data: shape{options: func(o *city.Options) { o.Events /= 8 }, event: addFreeFormFields}.writeFiles, steps: newLifecycleSteps(profile, timeline)},
		{name: "telemetry", data: writeReadings, env: []string{"SPOOR_SCHEMA=telemetry"}, steps: []step{
			ingest, newServeStep(""), newQueryStep("roll-up by minute, uncompacted", station+"hot/series/level?step=1m&limit=10000").withGrowingUnit(),
			newQueryStep("latest page, uncompacted", station+"hot/timeline?limit=50"), stop, maintain, newStoreSizeStep("size"), addMore, newServeStep(""),
			newQueryStep("roll-up by minute", station+"hot/series/level?step=1m&limit=10000").withGrowingUnit(), newQueryStep("latest page", station+"hot/timeline?limit=50"),
			newQueryStep("hot station's profile", station+"hot").withGrowingUnit(), newQueryStep("quiet station's profile", station+"quiet"),
			newQueryStep("quiet station's latest page", station+"quiet/timeline?limit=50"),
			newGatewayStep("gateway, 1,000 connections", "fleet.lines", 1000),
		}},
	}
}
