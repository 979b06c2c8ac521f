package expr

import (
	"slices"

	"cel.dev/cel-go/common/types/ref"

	"spoor/query"
	"spoor/schema"
)

// segmentScope has what distinguishes a segment's calls from a rule's: their windows, and the restrictions of a count-only caller.
type segmentScope struct{ query.PlanRequest }

const hour = day / 24

func (s *segmentScope) parseCallSpec(name string, args []ref.Val) (*callSpec, error) {
	q, err := parseCallSpec(s.Schema, name, args, s.Now)
	if err != nil {
		return nil, err
	}
	w := query.NewSegmentWindow(s.Schema, q.boundText, schema.Window{From: q.from.resolve(s.Now), To: q.to.resolve(s.Now)})
	if q.fixedWindow = &w; !s.IsCountOnly {
		return q, nil
	}
	// The exact time of one event identifies its entity, and others and visitors are counts without noise.
	if q.isLinked() || name == "first_seen" || name == "last_seen" {
		return nil, newCountOnlyError(name)
	}
	if q.timeOfDay != nil && (q.timeOfDay.from%hour != 0 || q.timeOfDay.to%hour != 0) {
		return nil, newCountOnlyError("a time-of-day range within an hour")
	}
	w.Window = query.RoundOutToHours(s.Schema, w.Window)
	return q, nil
}

// checkExpression rejects what would let a count-only caller select one entity, or observe it through the running time.
func (s *segmentScope) checkExpression(e *expression) error {
	switch {
	case !s.IsCountOnly:
		return nil
	case e.readsID:
		return newCountOnlyError("id")
	case e.hasLoops:
		return newCountOnlyError("a macro")
	case slices.ContainsFunc(e.callSites, func(site *callSite) bool { return site.constantSpec == nil }):
		return newCountOnlyError("an argument that depends on the entity")
	}
	return nil
}

func newCountOnlyError(feature string) error {
	return query.NewInvalidError("%s can single out one entity, so it requires a key with the scope members", feature)
}
