package job

import (
	"context"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap/label"
	"spoor/query"
	"spoor/query/aggregate"
)

// segmentWork stores only ordinals. The breakdown and the ids are read with the result.
type segmentWork struct{ planContext }

func (w segmentWork) querySegment(ctx context.Context, members *roaring.Bitmap, r query.SegmentRequest) (*query.Segment, error) {
	if ctx = w.restrictContext(ctx, members); w.Caller.MinCount > 0 {
		return w.Querier.WithNoise(w.Caller.MinCount).QuerySegment(ctx, r)
	}
	return w.Querier.QuerySegment(ctx, r)
}

func (w segmentWork) prepare(ctx context.Context, _ *Job) error {
	if w.Request.Segment.Explain {
		return query.NewInvalidError("a run does not support segment.explain")
	}
	if name := w.Request.Save; name != "" {
		if err := query.CheckLabelName(name); err != nil {
			return err
		}
	}
	segment, err := w.querySegment(ctx, roaring.New(), *w.Request.Segment)
	if err != nil {
		return err
	}
	w.Notes = query.CohortNotes{Windows: segment.Windows, Warnings: segment.Warnings}
	return w.splitAllEntities(ctx)
}

func (w segmentWork) computeShard(ctx context.Context, shard int) (*shardOutput, error) {
	return w.selectShardMembers(ctx, shard, w.Request.Segment.Where)
}

func (w segmentWork) merge(ctx context.Context, outputs outputIterator, savesLabel bool) (*Result, error) {
	members, err := w.mergeMembers(ctx, outputs)
	if err != nil {
		return nil, err
	}
	request := *w.Request.Segment
	request.Where = "true"
	segment, err := w.querySegment(ctx, members, request)
	if err != nil {
		return nil, err
	}
	segment.Windows, segment.Warnings = w.Notes.Windows, w.Notes.Warnings
	result := &Result{Response: segment, Members: members}
	if savesLabel {
		saved, err := w.Querier.SaveLabels(ctx, map[string]*label.Members{w.Request.Save: {Ordinals: members}})
		if err != nil {
			return nil, err
		}
		result.saved = &saved[0].Label
	}
	return result, nil
}

func (c planContext) selectShardMembers(ctx context.Context, shard int, where string) (*shardOutput, error) {
	members, err := c.listShardMembers(shard)
	if err == nil {
		members, err = c.Querier.SelectMembers(c.restrictContext(ctx, members), where)
	}
	if err != nil {
		return nil, err
	}
	return &shardOutput{data: aggregate.AppendBitmap(nil, members)}, nil
}

// mergeMembers returns the union of the outputs of selectShardMembers, without the entities that have been erased or have expired.
func (c planContext) mergeMembers(ctx context.Context, outputs outputIterator) (*roaring.Bitmap, error) {
	union := roaring.New()
	err := outputs(func(data []byte) error {
		members, err := decodeBitmap(data)
		union.Or(members)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c.Querier.SelectMembers(query.WithShard(ctx, query.Shard{Now: c.Journal.Now(), Members: union}), "true")
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
