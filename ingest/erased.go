package ingest

import (
	"context"
	"slices"

	"spoor/bitmap/dictionary"
	"spoor/store"
	"spoor/store/block"
)

// dropErased removes the events that an erasure covers from w.events, and counts them.
func (pa *packer) dropErased(ctx context.Context, s store.Store, entries []dictionary.Entry) (dropped int, err error) {
	if !slices.ContainsFunc(entries, func(e dictionary.Entry) bool { return e.ErasedBefore != 0 }) {
		return 0, nil
	}
	// The dictionary stores only ErasedBefore. The times of later erased events are in the manifest.
	var rows [][]byte
	manifestIndexes := map[int32]int{}
	for i := range entries {
		if e := &entries[i]; e.ErasedBefore != 0 && pa.maxTimes[i] >= e.ErasedBefore {
			manifestIndexes[int32(i)], rows = len(rows), append(rows, e.Key[:])
		}
	}
	var manifests []block.Manifest
	if len(rows) > 0 {
		if manifests, err = block.ReadErasures(ctx, s, rows); err != nil {
			return 0, err
		}
	}
	for i := range pa.events {
		t, entityIndex := pa.events[i].Time, pa.entityIndexes[i]
		if index, hasManifest := manifestIndexes[entityIndex]; t < entries[entityIndex].ErasedBefore || hasManifest && manifests[index].IsErased(t) {
			dropped++
		} else {
			pa.events[i-dropped], pa.entityIndexes[i-dropped] = pa.events[i], entityIndex
		}
	}
	pa.events, pa.entityIndexes = pa.events[:len(pa.events)-dropped], pa.entityIndexes[:len(pa.entityIndexes)-dropped]
	return dropped, nil
}
