package query

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"spoor/internal/wire"
	"spoor/query/match"
	"spoor/query/scan"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// minCohortSize is the number of entities below which a filtered aggregate or funnel counts as a read of each of them.
const minCohortSize = 10

// contributorSet collects the first minCohortSize entities that have a matching event. It is safe for concurrent use.
type contributorSet struct {
	isFull atomic.Bool
	mu     sync.Mutex
	keys   []journal.Key
}

func (s *contributorSet) add(key journal.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.keys) < minCohortSize {
		s.keys = append(s.keys, key)
	}
	s.isFull.Store(len(s.keys) == minCohortSize)
}

// listIfFew returns nil if there are no contributors, or at least minCohortSize.
func (s *contributorSet) listIfFew() []journal.Key {
	if s.isFull.Load() {
		return nil
	}
	return s.keys
}

func (s *contributorSet) appendState(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(s.keys)))
	for _, key := range s.keys {
		dst = append(dst, key[:]...)
	}
	return dst
}

func (s *contributorSet) mergeState(r *wire.Reader) {
	for range r.ReadCount() {
		var key journal.Key
		copy(key[:], r.ReadN(len(key)))
		s.add(key)
	}
}

// canIdentify reports whether a value of the dimension name can belong to one entity, as an id or an email address does.
func (c *cohortScan) canIdentify(name string) bool {
	return !slices.Contains(c.st.Schema.Indexed, name)
}

// trackContributors adds to c.contributors the entities that have an event that matches required, if the query can single out an entity.
// A count-only caller cannot.
func (c *cohortScan) trackContributors(required match.Match, newVisitor func() scan.VisitorFunc) func() scan.VisitorFunc {
	hasWhere := !slices.Contains([]string{"", "true"}, strings.TrimSpace(c.where))
	if isCountOnly(c.ctx) || !hasWhere && !slices.ContainsFunc(required, func(t match.Term) bool { return c.canIdentify(t.Name) }) {
		return newVisitor
	}
	return func() scan.VisitorFunc {
		visit, matcher := newVisitor(), required.NewMatcher()
		return func(ctx context.Context, e *scan.Entity) error {
			if c.contributors.isFull.Load() {
				return visit(ctx, e)
			}
			err := e.ReadEvents(ctx, func(events []*schema.Event) error {
				if slices.ContainsFunc(events, matcher.Matches) {
					return store.ErrStopIteration
				}
				return nil
			})
			if errors.Is(err, store.ErrStopIteration) {
				c.contributors.add(journal.Key(e.Manifest.Row))
			} else if err != nil {
				return err
			}
			return visit(ctx, e)
		}
	}
}

// HasEntityDetail reports whether r's rows say more about an entity than its number of matching events, which a segment also can.
func (r *AggregateRequest) HasEntityDetail(entityField string) bool {
	return r.Step != "" || slices.ContainsFunc(r.GroupBy, func(name string) bool { return name != entityField }) ||
		slices.ContainsFunc(r.Metrics, func(metric string) bool { return strings.Contains(metric, "(") })
}

// HasEntityDetail reports whether r's result has the times or values of events.
func (r *FunnelRequest) HasEntityDetail(entityField string) bool {
	return len(r.Steps) > 1 || r.Breakdown != "" && r.Breakdown != entityField
}

func (p *partialAggregate) listEntityReads(rows [][]schema.Value) []journal.Key {
	entityField := p.st.Schema.Entity
	if !p.request.HasEntityDetail(entityField) {
		return nil
	}
	if !slices.Contains(p.request.GroupBy, entityField) {
		return p.contributors.listIfFew()
	}
	column, isListed := slices.Index(p.columns, entityField), map[schema.Value]bool{}
	var keys []journal.Key
	for _, row := range rows {
		if id := row[column]; !isListed[id] {
			isListed[id], keys = true, append(keys, p.st.ComputeKey(id.String()))
		}
	}
	return keys
}

func (p *partialFunnel) listEntityReads(groups []FunnelGroup) (keys []journal.Key) {
	entityField := p.st.Schema.Entity
	if !p.request.HasEntityDetail(entityField) {
		return nil
	}
	if p.request.Breakdown != entityField {
		return p.contributors.listIfFew()
	}
	for _, group := range groups {
		keys = append(keys, p.st.ComputeKey(group.Value.String()))
	}
	return keys
}
