package query

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/internal/wire"
	"spoor/schema"
)

// SegmentRequest is a query on all entities that match Where.
type SegmentRequest struct {
	Where     string `json:"where" doc:"A boolean CEL expression, as in a rule."`
	Breakdown string `json:"breakdown,omitempty" doc:"A dimension to count the members by."`
	Limit     int    `json:"limit,omitempty" doc:"The maximum number of breakdown values; 10 by default." minimum:"0" maximum:"10000"`
	From      string `json:"from,omitempty" doc:"The start of the breakdown's window."`
	To        string `json:"to,omitempty" doc:"The end of the breakdown's window."`
	Members   int    `json:"members,omitempty" doc:"The number of members to list." minimum:"0" maximum:"10000"`
	Cursor    string `json:"cursor,omitempty" doc:"The next cursor of the previous page of members."`
	Explain   bool   `json:"explain,omitempty" doc:"Also return what the index decided, and how many entities were scanned."`
}

// Segment is the response to a SegmentRequest.
type Segment struct {
	Count     uint64         `json:"count"`
	Breakdown []bitmap.Share `json:"breakdown,omitzero"`
	Members   []string       `json:"members,omitzero"`
	Next      string         `json:"next,omitempty"`
	// Windows are the whole days that offsets in days or weeks were rounded out to.
	Windows     []RoundedWindow `json:"windows,omitempty"`
	Warnings    []string        `json:"warnings,omitempty"`
	Diagnostic  *Diagnostic     `json:"diagnostic,omitempty" doc:"A correction of a value that was never seen."`
	Explanation *Explanation    `json:"explain,omitempty"`
}

// Explanation shows how a segment was evaluated.
type Explanation struct {
	Terms   []ExplainedTerm `json:"terms" doc:"The operands of &&, || and !, in order."`
	Sure    uint64          `json:"sure" doc:"The members that the index alone selected."`
	Scanned uint64          `json:"scanned" doc:"The entities whose events were read."`
}

// ExplainedTerm is what the index knows of one term of a segment.
type ExplainedTerm struct {
	Term      string `json:"term"`
	Sure      uint64 `json:"sure" doc:"The entities for which the index proves the term true."`
	Undecided uint64 `json:"undecided" doc:"The entities for which only their events decide the term."`
}

// RoundedWindow is a requested window and the whole days that were queried for it.
type RoundedWindow struct {
	Requested [2]string   `json:"asked"`
	From      schema.Time `json:"from,omitempty"`
	To        schema.Time `json:"to,omitempty"`
}

// QuerySegment counts, breaks down and lists the entities that match r.Where.
func (q *Querier) QuerySegment(ctx context.Context, r SegmentRequest) (*Segment, error) {
	limit, err := Paging{Limit: r.Limit}.resolveLimit(defaultProfileLimit)
	if err != nil {
		return nil, err
	}
	if r.Members < 0 || r.Members > MaxLimit {
		return nil, NewInvalidError("members must be from 0 to %d, got %d", MaxLimit, r.Members)
	}
	var from dictionary.Ordinal
	if err := (Paging{Cursor: r.Cursor}).decodeCursor(membersCursor, func(r *wire.Reader) { from = dictionary.Ordinal(r.ReadUint()) }); err != nil {
		return nil, err
	}
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	if r.Explain && isCountOnly(ctx) {
		return nil, errExplainDenied
	} else if r.Explain {
		s.explanation = &Explanation{Terms: []ExplainedTerm{}}
	}
	members, err := s.selectMembers(r.Where)
	if err != nil {
		return nil, MarkUnknownName(err, "where", r.Where)
	}
	segment := &Segment{Count: members.GetCardinality(), Explanation: s.explanation}
	if r.Breakdown != "" {
		if segment.Breakdown, err = s.computeBreakdown(&r, members, limit); err != nil {
			return nil, err
		}
	}
	if r.Members > 0 {
		if segment.Members, segment.Next, err = q.listMembers(ctx, members, from, r.Members); err != nil {
			return nil, err
		}
	}
	segment.Windows, segment.Warnings, segment.Diagnostic = s.windows, s.warnings, s.diagnoseUnseenValue(r.Where)
	return segment, nil
}

// SelectMembers returns the ordinals of the entities that match where. The caller must not modify the bitmap.
func (q *Querier) SelectMembers(ctx context.Context, where string) (*roaring.Bitmap, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.selectMembers(where)
}

func (q *Querier) listMembers(ctx context.Context, members *roaring.Bitmap, from dictionary.Ordinal, n int) (ids []string, next string, err error) {
	var ordinals []dictionary.Ordinal
	it := members.Iterator()
	for it.AdvanceIfNeeded(from); it.HasNext() && len(ordinals) < n; {
		ordinals = append(ordinals, it.Next())
	}
	if it.HasNext() {
		next = encodeCursor(membersCursor, binary.AppendUvarint(nil, uint64(it.Next())))
	}
	ids, err = q.index.Dictionary.ReadIDs(ctx, ordinals)
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" })
	slices.Sort(ids)
	return ids, next, err
}
