package job

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/internal/wire"
	"spoor/query"
	"spoor/query/aggregate"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// A shard is the unit of progress, and the most work that a kill repeats.
const (
	minShardCount, maxShardCount = 16, 1024
	entitiesPerShard             = 50_000
)

// plan has the inputs of a run, so that every attempt in any process uses the same ones.
type plan struct {
	Request RunRequest  `json:"request"`
	Caller  Caller      `json:"caller"`
	Now     schema.Time `json:"now"`
	// Bounds delimit the shards: ranges of ordinals or, for features, of rows.
	Bounds []uint32 `json:"bounds"`
	// Members, if set, is a bitmap of the only entities to read.
	Members []byte            `json:"members,omitempty"`
	Notes   query.CohortNotes `json:"notes"`
	// RuleVersions has the published rule of each feature that is one.
	RuleVersions map[string]string `json:"rules,omitempty"`
	// ErasureSum is a checksum of the erasures of the entities in a features request.
	ErasureSum uint64 `json:"erasures,omitempty"`
}

// work is the logic of one kind of run.
type work interface {
	// prepare validates the request, and completes the plan and the initial status.
	prepare(ctx context.Context, status *Job) error
	computeShard(ctx context.Context, shard int) (*shardOutput, error)
	// merge returns the result. It replaces the request's label only if savesLabel is set.
	merge(ctx context.Context, outputs outputIterator, savesLabel bool) (*Result, error)
}

type shardOutput struct {
	data []byte
	// isIdentifying is set if data must not outlive the erasure of one of the shard's entities.
	isIdentifying      bool
	evaluated, matched uint64
}

// outputIterator visits the output of each shard, in order.
type outputIterator func(visit func(data []byte) error) error

// Result is the result of a run.
type Result struct {
	// Response is the JSON response of the direct request. It is nil for an export.
	Response any
	// Table is nil for a segment and an export, which have Members instead.
	Table   interface{ WriteCSV(io.Writer) error }
	Members *roaring.Bitmap
	// Export has absolute times.
	Export *ExportRequest
	// EntityReads has the entities that the result describes individually. The caller must authorize and audit a read of each.
	EntityReads []journal.Key

	saved    *query.Label
	warnings []string
}

// planContext is what every kind of work uses.
type planContext struct {
	*Runner
	*plan
}

func (r *Runner) newWork(kind string, p *plan) work {
	switch c := (planContext{r, p}); kind {
	case KindRule:
		return ruleWork{c}
	case KindSegment:
		return segmentWork{c}
	case KindFeatures:
		return featuresWork{c}
	case KindExport:
		return exportWork{c}
	default:
		return aggregationWork{c}
	}
}

func (r *Runner) readPlan(ctx context.Context, run *record) (*plan, error) {
	encoded, err := getPlanBlob(run.ID).read(ctx, r.Journal.Store, run.PlanBytes)
	if err != nil {
		return nil, err
	}
	p := new(plan)
	if err := json.Unmarshal(encoded, p); err != nil {
		return nil, fmt.Errorf("%w: invalid plan of run %s: %w", store.ErrCorrupt, run.ID, err)
	}
	return p, nil
}

// restrictContext returns the context of the caller's queries on members.
func (p *plan) restrictContext(ctx context.Context, members *roaring.Bitmap) context.Context {
	if p.Caller.IsCountOnly {
		ctx = query.WithCountOnly(ctx)
	}
	return query.WithShard(ctx, query.Shard{Now: p.Now, Members: members})
}

// splitEntities sets Bounds to ranges with equal numbers of members.
func (p *plan) splitEntities(members *roaring.Bitmap) {
	count := members.GetCardinality()
	shardCount := min(max(count/entitiesPerShard, minShardCount), maxShardCount)
	p.Bounds = make([]uint32, shardCount+1)
	if count == 0 {
		return
	}
	for i := range shardCount {
		p.Bounds[i], _ = members.Select(uint32(i * count / shardCount)) // the rank is below count
	}
	p.Bounds[shardCount] = members.Maximum() + 1
}

// splitAllEntities does not depend on the query, so the progress reveals no count.
func (c planContext) splitAllEntities(ctx context.Context) error {
	live, err := c.Querier.SelectMembers(ctx, "true")
	if err == nil {
		c.splitEntities(live)
	}
	return err
}

// fixMembers limits the run to members.
func (p *plan) fixMembers(members *roaring.Bitmap) {
	p.Members = aggregate.AppendBitmap(nil, members)
	p.splitEntities(members)
}

// listShardMembers returns the ordinals that a shard may read.
func (p *plan) listShardMembers(shard int) (*roaring.Bitmap, error) {
	ordinals := roaring.New()
	if ordinals.AddRange(uint64(p.Bounds[shard]), uint64(p.Bounds[shard+1])); p.Members == nil {
		return ordinals, nil
	}
	members, err := decodeBitmap(p.Members)
	return roaring.And(members, ordinals), err
}

func decodeBitmap(data []byte) (*roaring.Bitmap, error) {
	r := wire.NewReader(data)
	set := aggregate.ReadBitmap(&r)
	if r.IsCorrupt() {
		return set, fmt.Errorf("%w: invalid bitmap of %d bytes in a run", store.ErrCorrupt, len(data))
	}
	return set, nil
}
