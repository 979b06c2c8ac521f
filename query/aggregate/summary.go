package aggregate

import (
	"fmt"
	"slices"

	"spoor/internal/wire"
	"spoor/query/match"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
)

var errCorruptSummary = fmt.Errorf("%w: invalid encoding of a summary's body", store.ErrCorrupt)

// Summary is a stored aggregate of consecutive events. Its body, which has the values, is read only when an aggregator needs it.
type Summary struct {
	block.Summary

	// isCountInexact is set if Count is only an upper bound.
	isCountInexact bool
	loadBody       block.BodyLoader // nil after the first load
	hasBody        bool
	err            error

	weekly, clusters []byte
	dimensions       []storedDimension
}

// storedDimension is one dimension of a summary's body, whose parts are decoded on demand.
type storedDimension struct {
	name                  string
	flags                 byte
	eventCount            int64
	latest, stats, counts []byte
}

// The flags of a storedDimension.
const (
	isOmittedFlag = 1 << iota
	hasNumberFlag
	hasInexactSumFlag
)

// load reports whether the summary has a body.
func (s *Summary) load() bool {
	if s.loadBody == nil {
		return s.hasBody
	}
	var body []byte
	if body, s.err = s.loadBody(); len(body) > 0 {
		r := wire.NewReader(body)
		s.weekly, s.clusters = r.ReadBytes(), r.ReadBytes()
		for r.Len() > 0 {
			s.dimensions = append(s.dimensions, storedDimension{wire.UnsafeString(r.ReadBytes()), r.Byte(), int64(r.ReadUint()), r.ReadBytes(), r.ReadBytes(), r.ReadBytes()})
		}
		s.checkReader(&r)
	}
	s.loadBody, s.hasBody = nil, len(body) > 0 && s.err == nil
	return s.hasBody
}

func (s *Summary) checkReader(r *wire.Reader) {
	if r.IsCorrupt() {
		s.err = errCorruptSummary
	}
}

// findDimension returns an empty dimension if no event has the name, and nil if the summary has no body.
func (s *Summary) findDimension(name string) *storedDimension {
	if !s.load() {
		return nil
	}
	if index := slices.IndexFunc(s.dimensions, func(d storedDimension) bool { return d.name == name }); index >= 0 {
		return &s.dimensions[index]
	}
	return new(storedDimension)
}

func (s *Summary) appendCounts(dst []ValueCount, d *storedDimension) []ValueCount {
	r := wire.NewReader(d.counts)
	for first := s.First; r.Len() > 0; {
		value, count := schema.ReadKey(&r), int64(r.ReadUint())
		first += schema.Time(r.ReadInt())
		last := first
		if count > 1 {
			last = s.Last - schema.Time(r.ReadUint())
		}
		dst = append(dst, ValueCount{Value: value, Count: count, First: first, Last: last})
	}
	s.checkReader(&r)
	return dst
}

func (s *Summary) appendLatest(dst []schema.Value, d *storedDimension) []schema.Value {
	r := wire.NewReader(d.latest)
	for r.Len() > 0 {
		dst = append(dst, schema.ReadKey(&r))
	}
	s.checkReader(&r)
	return dst
}

func (s *Summary) loadStats(d *storedDimension, stats *schema.Stats) {
	if *stats = (schema.Stats{}); len(d.stats) > 0 {
		r := wire.NewReader(d.stats)
		stats.Load(&r)
		s.checkReader(&r)
	}
}

func (s *Summary) addDetails(details *Details) {
	r := wire.NewReader(s.weekly)
	for r.Len() > 0 {
		hour := r.Byte()
		details.Weekly.Counts[hour/24%7][hour%24] += int64(r.ReadUint())
	}
	s.checkReader(&r)
	r = wire.NewReader(s.clusters)
	details.grid.addEncoded(&r, s.First)
	s.checkReader(&r)
}

// readStats sets stats to those of a dimension, and reports whether the summary has them exactly.
func (s *Summary) readStats(dimension string, stats *schema.Stats) bool {
	if s.ReadFieldStats(dimension, stats) {
		return true
	}
	d := s.findDimension(dimension)
	if d == nil || d.flags&hasInexactSumFlag != 0 {
		return false
	}
	s.loadStats(d, stats)
	return true
}

// readCounts appends the counts of a dimension's normalized values, in which a value may occur twice. areDisjoint reports that no event
// has two of the values.
func (s *Summary) readCounts(dst []ValueCount, dimension *match.Dimension) (counts []ValueCount, areDisjoint, ok bool) {
	d := s.findDimension(dimension.Name)
	if d == nil || d.flags&isOmittedFlag != 0 || dimension.IsEntityID {
		return dst, false, false
	}
	counts = s.appendCounts(dst, d)
	total, isChanged := int64(0), false
	for i := range counts {
		normalized := dimension.Normalize(counts[i].Value)
		total, isChanged, counts[i].Value = total+counts[i].Count, isChanged || !normalized.Equal(counts[i].Value), normalized
	}
	if isChanged {
		counts = slices.DeleteFunc(counts, func(c ValueCount) bool { return c.Value.Kind == schema.None })
	}
	// Two values of one event that normalize to the same would be counted twice.
	return counts, total == d.eventCount, total == d.eventCount || !isChanged
}

// readLatest appends the normalized values of the newest event that has any.
func (s *Summary) readLatest(dst []schema.Value, dimension *match.Dimension) (values []schema.Value, ok bool) {
	d := s.findDimension(dimension.Name)
	if d == nil || dimension.IsEntityID {
		return dst, false
	}
	values = s.appendLatest(dst, d)
	for i := range values {
		values[i] = dimension.Normalize(values[i])
	}
	values = slices.DeleteFunc(values, func(v schema.Value) bool { return v.Kind == schema.None })
	return values, len(values) > 0 || d.eventCount == 0
}

// SelectMatching returns the summary of the events that satisfy m, or nil if that needs the events. Unless m is empty, the result has
// only a count, which may be 0, and a time range.
func (s *Summary) SelectMatching(m match.Match) *Summary {
	if len(m) == 0 {
		return s
	}
	var selected *Summary
	for i := range m {
		counts, areDisjoint, ok := s.readCounts(nil, &m[i].Dimension)
		if !ok {
			continue
		}
		var total ValueCount
		valueCount := 0
		for _, c := range counts {
			if m[i].Accepts(c.Value) {
				valueCount++
				total.Add(c.First, c.Last, c.Count)
			}
		}
		if total.Count == 0 {
			return new(Summary)
		} else if len(m) == 1 {
			selected = &Summary{Summary: block.Summary{First: total.First, Last: total.Last, Count: int(total.Count)}, isCountInexact: valueCount > 1 && !areDisjoint}
		}
	}
	return selected
}
