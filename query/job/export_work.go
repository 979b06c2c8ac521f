package job

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/dictionary"
	"spoor/query"
	"spoor/schema"
	"spoor/store/journal"
)

// ExportRequest selects the events of a cohort.
type ExportRequest struct {
	Where    string         `json:"where,omitempty" doc:"A segment's condition that selects the entities."`
	IDs      []schema.Value `json:"ids,omitempty" doc:"The entities, instead of where or in addition to it."`
	From     string         `json:"from,omitempty" doc:"The start of the events' window, inclusive."`
	To       string         `json:"to,omitempty" doc:"The end of the events' window, exclusive."`
	Format   string         `json:"format,omitempty" enum:"jsonl,parquet" doc:"JSON Lines by default."`
	Enriched bool           `json:"enriched,omitempty" doc:"Include computed positions and entity_key in JSON Lines."`
}

// exportWork selects the cohort. Its events are streamed with the result, so the store never has a second copy of them to erase.
type exportWork struct{ planContext }

func (w exportWork) prepare(ctx context.Context, _ *Job) error {
	r := *w.Request.Export
	w.Request.Export = &r
	if isBlank(r.Where) && len(r.IDs) == 0 {
		return query.NewInvalidError("export needs where or ids; where may be true, for all entities")
	}
	if !slices.Contains([]string{"", "jsonl", "parquet"}, r.Format) {
		return query.NewInvalidError("export.format must be jsonl or parquet, got %.40q", r.Format)
	}
	window, err := query.ParseWindow(w.Journal.LastState().Schema, r.From, r.To, w.Now)
	if err != nil {
		return err
	}
	r.Where, r.From, r.To = cmp.Or(r.Where, "true"), formatBound(r.From, window.From), formatBound(r.To, window.To)
	segment, err := w.Querier.QuerySegment(w.restrictContext(ctx, roaring.New()), query.SegmentRequest{Where: r.Where})
	if err != nil {
		return err
	}
	if w.Notes.Warnings = segment.Warnings; r.IDs == nil {
		return w.splitAllEntities(ctx)
	}
	ids := make([]string, len(r.IDs))
	for i, id := range r.IDs {
		if ids[i], err = schema.NormalizeID(id.String()); err != nil || id.Kind != schema.String && !id.IsNumber() {
			return query.NewInvalidError("export.ids[%d] must be a string or a number, and not a placeholder", i)
		}
	}
	members, err := w.findOrdinals(ctx, ids)
	if err == nil {
		w.fixMembers(members)
	}
	r.IDs = nil // the plan has only their ordinals, so it outlives an erasure
	return err
}

func (w exportWork) computeShard(ctx context.Context, shard int) (*shardOutput, error) {
	return w.selectShardMembers(ctx, shard, w.Request.Export.Where)
}

func (w exportWork) merge(ctx context.Context, outputs outputIterator, _ bool) (*Result, error) {
	members, err := w.mergeMembers(ctx, outputs)
	if err != nil {
		return nil, err
	}
	result := &Result{Members: members, Export: w.Request.Export}
	if members.GetCardinality() > query.MaxLimit { // a bulk export has one audit record in all
		return result, nil
	}
	st := w.Journal.LastState()
	return result, w.Dictionary.EachID(ctx, members, func(_ []dictionary.Ordinal, ids []string) error {
		for _, id := range ids {
			result.EntityReads = append(result.EntityReads, st.ComputeKey(id))
		}
		return nil
	})
}

// readEntries returns the dictionary entries of normalised ids.
func (r *Runner) readEntries(ctx context.Context, ids []string) ([]dictionary.Entry, error) {
	return r.Dictionary.Read(ctx, r.computeKeys(ids))
}

func (r *Runner) computeKeys(ids []string) []journal.Key {
	st, keys := r.Journal.LastState(), make([]journal.Key, len(ids))
	for i, id := range ids {
		keys[i] = st.ComputeKey(id)
	}
	return keys
}

func (r *Runner) findOrdinals(ctx context.Context, ids []string) (*roaring.Bitmap, error) {
	entries, err := r.readEntries(ctx, ids)
	ordinals := roaring.New()
	for _, entry := range entries {
		ordinals.Add(entry.Ordinal)
	}
	ordinals.Remove(dictionary.InvalidOrdinal)
	return ordinals, err
}
