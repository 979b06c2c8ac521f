package modeltest_test

import (
	"flag"
	"fmt"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/modeltest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/pebble"
)

var seedCount = flag.Uint64("seeds", 2, "number of random seeds per schema to compare with the model")

func openPebble(t *testing.T, directory string) store.Store {
	s, err := pebble.Open(directory, true)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func TestLifecycleMatchesModel(t *testing.T) {
	for seed := range *seedCount {
		for _, shape := range []modeltest.SchemaSpec{modeltest.NewPhoneSpec(), modeltest.NewCheckInSpec()} {
			t.Run(fmt.Sprintf("%s seed %d", shape.Entity, seed), func(t *testing.T) {
				o := enginetest.Options{Buckets: []int{128, 3, 1}[seed%3]}
				if seed%4 == 1 {
					o.Store = openPebble(t, t.TempDir())
				}
				modeltest.NewHarness(t, shape, seed, o).RunLifecycle(6)
			})
		}
	}
}

func TestHotEntityMatchesModel(t *testing.T) {
	modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, enginetest.Options{}).RunHotEntity()
}
