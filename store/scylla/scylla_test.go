package scylla

import (
	"fmt"
	"testing"

	"spoor/store"
	"spoor/store/cql"
)

// Cassandra does not enforce ScyllaDB's limits, so these tests check them directly.

func TestLookupsAreBatchedWithinInLimit(t *testing.T) {
	var ranges []store.Range
	for i := range 250 {
		name := fmt.Sprint(i)
		ranges = append(ranges, store.Range{Row: store.NewRowKey(name)},
			store.NewColumnRange(store.NewRowKey(name), []byte("shared")), store.NewColumnRange(store.NewRowKey("wide"), []byte(name)))
	}
	lookups, planned := planLookups(ranges), map[int]bool{}
	for _, l := range lookups {
		if len(l.ranges) > cql.MaxInKeys {
			t.Errorf("an IN has %d keys", len(l.ranges))
		}
		for _, i := range l.ranges {
			planned[i] = true
		}
	}
	if len(lookups) != 9 || len(planned) != len(ranges) {
		t.Errorf("%d requests for %d of %d ranges, expected 9 for all", len(lookups), len(planned), len(ranges))
	}
}

func TestBatchesHaveOnePartitionAndBoundedSize(t *testing.T) {
	var b store.Batch
	for i := range 3000 {
		b.Put(store.ListTables()[i%2], store.NewRowKey(fmt.Sprint(i%3)), fmt.Append(nil, i), make([]byte, 1000))
	}
	batches, cells := batchByPartition(b.Mutations()), 0
	for _, batch := range batches {
		if cells += len(batch); len(batch)*1000 > maxBatchBytes {
			t.Errorf("a batch has %d cells of 1000 bytes", len(batch))
		}
		for _, m := range batch {
			if m.Table != batch[0].Table || string(m.Row) != string(batch[0].Row) {
				t.Fatal("a batch spans partitions")
			}
		}
	}
	if cells != 3000 || len(batches) != 36 {
		t.Errorf("%d cells in %d batches, expected 3000 in 36", cells, len(batches))
	}
}
