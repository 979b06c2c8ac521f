package cli

import "testing"

func TestVisitsCommandPrintsTableAndJSON(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", `{"device":"a","time":"2026-03-01T22:00:00Z","lat":39.9,"lon":116.4}
{"device":"a","time":"2026-03-02T07:00:00Z","lat":39.9,"lon":116.4}
`, `"accepted":2`)
	f.expectCommand(0, "visits a", "", "9h0m0s", "39.90000,116.40000", "wx4fbxx")
	f.expectCommand(0, "visits device a --from 2026-03-02 --json", "", `{"visits":[{"start":"2026-03-02T00:00:00.000Z","end":"2026-03-02T07:00:00.000Z","lat":39.9,"lon":116.4`)
	f.expectCommand(0, "visits a --min-duration 10h", "", "no visits")
	f.expectCommand(0, "visits a --max-gap 8h", "", "no visits")
	f.expectCommand(1, "visits a --radius 0", "", "radius must be")
}
