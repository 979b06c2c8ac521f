package modeltest_test

import (
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/modeltest"
)

// Each run adds a few events per entity, so short blocks accumulate, are merged by count, and overlap late events and corrections.
func TestManySmallRunsMatchModel(t *testing.T) {
	r := modeltest.NewHarness(t, modeltest.NewPhoneSpec(), *seedCount, enginetest.Options{})
	r.ImportLibrary()
	for run := range 16 {
		r.Post(slices.Concat(r.Generator.GenerateEvents(12), r.Generator.GenerateDuplicates(2), r.Generator.GenerateRevisions(run%2))...)
		if run == 9 {
			r.Erase(modeltest.FormatEntityID(0))
		}
		r.Maintain()
		r.Check(1)
		r.Engine.Verify()
	}
}
