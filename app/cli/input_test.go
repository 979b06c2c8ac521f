package cli

import "testing"

func TestIDsMayStartWithMinusSign(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", formatEvent("-4711", "")+formatEvent("-Nx3a", "")+formatEvent("-7", ""), `"accepted":3`)
	f.expectCommand(0, "profile -4711 --from -600mo --json", "", `"id":"-4711"`, `"events":1`)
	f.expectCommand(0, "timeline --limit 1 device -Nx3a", "", "device=-Nx3a")
	f.expectCommand(0, "profile -7", "", "device -7: 1 events")
	f.expectCommand(2, "erase -by device -7", "", "unknown flag")
	f.expectCommand(0, "erase -7 other --json -4711", "", `"erased":3`, `"known":2`)
}

func TestInputFlagsResolveAmbiguousTables(t *testing.T) {
	f := newCLIHarness(t)
	const scaled = "device,day,time,lat,lon\na,2026-02-03,04:05:06,-346000000,-583750000\n"
	f.expectCommand(1, "ingest --dry-run -", scaled, "--date-field")
	f.expectCommand(0, "ingest --dry-run --date-field day -", scaled, "1 of 1 positions were not used", "-346000000", "--coordinate-scale e7")
	f.expectCommand(0, "ingest --dry-run --date-field day --coordinate-scale e7 -", scaled, `"2026-02-03T04:05:06.000Z"`, `"lat":-34.6,"lon":-58.375`)

	const escaped = `a,2026-02-03,1.0,NA,"[{\"bssid\":\"a4:00:00:00:00:09\"},{\"mac\":\"a4:00:00:00:00:08\"}]"`
	f.expectCommand(1, "ingest --columns device,time,build,note,wifi -", escaped, "--escape")
	f.expectCommand(0, `ingest --columns device,time,build,note,wifi --escape \ --null NA --text build -`, escaped,
		`"accepted":1`, "1 of 2 stations were not used", "no bssid")
	f.expectCommand(0, "timeline a --json", "", `"build":"1.0","sent"`, `"wifi":[{"bssid":"a4:00:00:00:00:09"}]`)

	f.expectCommand(0, "bitmap load --columns label,note,id --quote none --json -", "vip,\"x,a\n", `"name":"vip","count":1`)
	f.expectCommand(0, "library import --columns bssid,lon,lat -", "a4:00:00:00:00:09,58.375W,34.6S\n", "1 rows used")
	f.expectCommand(0, "library export", "", "-34.6000000,-58.3750000")
}
