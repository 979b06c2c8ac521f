package block_test

import (
	"testing"

	"spoor/schema"
	"spoor/store/block"
)

func TestCountedPlanBoundsBlockCountAndRewrites(t *testing.T) {
	const appendCount, appendBytes = 1000, 100
	var blocks []block.Meta
	mergeCount, maxBlockCount := 0, 0
	for i := range appendCount {
		output := block.Meta{First: schema.Time(i), Last: schema.Time(i), Size: appendBytes, Column: block.ColumnNamer{Run: uint32(i)}.EncodeColumn(0)}
		plan := block.NewCountedPlan(blocks, []block.TimeRange{output.TimeRange}, appendBytes, 3)
		for _, input := range plan.Inputs {
			output.TimeRange, output.Size = output.Union(input.TimeRange), output.Size+input.Size
		}
		blocks = append(plan.ListRetained(blocks), output)
		mergeCount, maxBlockCount = mergeCount+min(len(plan.Inputs), 1), max(maxBlockCount, len(blocks))
	}
	if mergeCount > appendCount/3 || maxBlockCount > 10 {
		t.Errorf("got %d merges and up to %d blocks, expected at most %d and 10", mergeCount, maxBlockCount, appendCount/3)
	}
}

func TestCountedPlanSelectsOverlappingBlocksAtAnyCount(t *testing.T) {
	blocks := []block.Meta{{First: 10, Last: 20, Size: 100}, {First: 30, Last: 40, Size: 100}}
	plan := block.NewCountedPlan(blocks, []block.TimeRange{{First: 15, Last: 25}}, 100, 3)
	if len(plan.Inputs) != 1 || plan.Inputs[0].First != 10 || plan.FindLimit(10) != 30 {
		t.Errorf("got inputs %v and limit %d, expected the first block and 30", plan.Inputs, plan.FindLimit(10))
	}
}
