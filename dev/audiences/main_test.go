package main

import "testing"

// run fails on any response that differs from a count computed without bitmaps.
func TestBulkLoadedSetsMatchExpectedCounts(t *testing.T) {
	b := benchmark{Devices: 150_000}
	if _, err := b.run(t.Context()); err != nil {
		t.Fatal(err)
	}
}
