package pebble

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/internal/testutil"
	"spoor/store"
)

func TestMediumBatchesDoNotEachAddL0Sublevel(t *testing.T) {
	s, err := openFS(vfs.NewMem(), "store", true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	const batches = 3 * maxIngestSublevels
	for i := range batches {
		var b store.Batch
		for row := range 32 {
			b.Put(store.Events, []byte{1, 1, byte(row)}, []byte{byte(i)}, make([]byte, minIngestBytes/32))
		}
		testutil.RequireNoError(t, s.Apply(t.Context(), &b))
	}
	if depth := s.db.Metrics().Levels[0].Sublevels; depth > batches*2/3 {
		t.Errorf("%d batches created %d L0 sublevels", batches, depth)
	}
}
