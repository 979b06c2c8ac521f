package aggregate

import (
	"slices"
	"strings"

	"spoor/internal/wire"
	"spoor/schema"
)

// These limits bound a detailed aggregation, which marks what exceeds them as omitted.
const (
	// MaxDetailedValues is the cardinality above which a dimension's values are omitted.
	MaxDetailedValues = 20_000
	// MaxDetailedDimensions limits the dimensions.
	MaxDetailedDimensions = 300
)

// DimensionsOptions selects what a Dimensions aggregator computes.
type DimensionsOptions struct {
	// Names are the dimensions to count, or empty for all.
	Names []string
	// AcceptsValue, if set, selects the values to count.
	AcceptsValue func(schema.Value) bool
	// FloorTime, if set, returns the start of the period that contains a time. Each count then has buckets.
	FloorTime func(schema.Time) schema.Time
	// HasGeofences is set if events with a place may have geofences, which no summary has.
	HasGeofences bool
	// MaxEntries limits the values and buckets. Past it, the aggregator returns ErrBudgetExceeded unless it is detailed.
	MaxEntries int
}

// Dimensions counts the values of many dimensions: it computes a profile, a list of values, an overview or a stored summary.
type Dimensions struct {
	Events EventCounter
	// List is in order of first occurrence, after the requested and built-in dimensions. These may have no values.
	List []*DimensionCounts
	// Details is nil unless the aggregator is detailed.
	*Details

	options     DimensionsOptions
	includesAll bool
	byName      map[string]*DimensionCounts
	builtIn     []builtInDimension
	fields      []cachedField // indexed by field position in the previous event
	period      schema.Time
	eventNumber int64
	entryCount  int
	values      []schema.Value
	counts      []ValueCount
}

// Details are what a detailed aggregator computes in addition to the value counts and numeric statistics.
type Details struct {
	Activity []BucketCount
	Weekly   WeeklyCounter
	// HasMoreDimensions is set if there are more than MaxDetailedDimensions.
	HasMoreDimensions bool

	grid clusterGrid
}

// DimensionCounts is one dimension of a Dimensions aggregator.
type DimensionCounts struct {
	Name string
	// ValueCounter has only the latest event's values if IsOmitted is set.
	ValueCounter
	IsOmitted bool
	// HasNumber is set if a value is a number, and not only a numeric string. It and Points need a detailed aggregator.
	HasNumber bool
	Points    []Point

	latestIndexes []int // the value indexes of the last event that had any values
	lastEvent     int64
	eventCount    int64 // the number of events that have a value
	entryCount    int
	stats         *schema.Stats // of the current period
	// hasInexactSum is set if stats has a BigNumber, which makes the sum depend on the order of its terms.
	hasInexactSum bool
}

type builtInDimension struct {
	schema.Dimension
	counts *DimensionCounts
}

type cachedField struct {
	name   string
	counts *DimensionCounts // nil if the field is not counted
	isSet  bool
}

// NewDimensions returns an aggregator of value counts.
func NewDimensions(o DimensionsOptions) *Dimensions {
	derived := schema.DerivedDimensions()
	return newDimensions(o, derived[:])
}

func newDimensions(o DimensionsOptions, builtInNames []string) *Dimensions {
	a := &Dimensions{options: o, includesAll: true, byName: make(map[string]*DimensionCounts, len(o.Names))}
	for _, name := range o.Names {
		a.findOrAddDimension(name)
	}
	a.includesAll = len(o.Names) == 0
	for _, name := range builtInNames {
		if d := a.findOrAddDimension(name); d != nil {
			a.builtIn = append(a.builtIn, builtInDimension{schema.NewDimension(name), d})
		}
	}
	return a
}

// NewDetailedDimensions returns an aggregator of all dimensions with Details. floorTime and maxEntries are as in DimensionsOptions.
func NewDetailedDimensions(s *schema.Schema, floorTime func(schema.Time) schema.Time, maxEntries int) *Dimensions {
	builtIn := schema.BuiltInDimensions()
	a := newDimensions(DimensionsOptions{FloorTime: floorTime, MaxEntries: maxEntries}, builtIn[:])
	a.Details = &Details{Weekly: WeeklyCounter{Schema: s}}
	return a
}

// findOrAddDimension returns nil for a dimension that is not counted.
func (a *Dimensions) findOrAddDimension(name string) *DimensionCounts {
	d := a.byName[name]
	if d != nil || !a.includesAll {
		return d
	}
	if a.Details != nil && len(a.List) == MaxDetailedDimensions {
		a.HasMoreDimensions = true
		return nil
	}
	d = &DimensionCounts{Name: strings.Clone(name)}
	a.byName[d.Name], a.List = d, append(a.List, d)
	return d
}

// Add implements Aggregator.
func (a *Dimensions) Add(events []*schema.Event) error {
	a.fields = a.fields[:0] // the cached names point into the previous batch's buffer
	for _, e := range events {
		a.eventNumber++
		if a.options.FloorTime != nil {
			a.enterPeriod(e.Time, 1)
		}
		if a.Details != nil {
			a.Weekly.Add(e.Time, 1)
			a.grid.add(e)
		}
		if len(e.WiFi)+len(e.Cells) > 0 || e.Position.Source != schema.NoSource {
			a.addBuiltIn(e)
		}
		if len(a.builtIn) < len(a.List) || a.includesAll {
			a.addFields(e)
		}
		if a.entryCount > a.options.MaxEntries {
			if err := a.enforceEntryLimit(); err != nil {
				return err
			}
		}
	}
	return a.Events.Add(events)
}

// enterPeriod makes the period of t current, and adds eventCount to its activity.
func (a *Dimensions) enterPeriod(t schema.Time, eventCount int64) {
	if period := a.options.FloorTime(t); period != a.period {
		a.ClosePeriod()
		a.period = period
	}
	if a.Details != nil {
		AddBucketCount(&a.Activity, a.period, eventCount)
	}
}

// ClosePeriod completes the Points of the current period. It must follow the last event.
func (a *Dimensions) ClosePeriod() {
	for i := 0; a.Details != nil && i < len(a.List); i++ {
		if d := a.List[i]; d.stats != nil && d.stats.Count > 0 {
			d.Points = append(d.Points, TakePoint(a.period, d.stats))
		}
	}
}

func (a *Dimensions) addBuiltIn(e *schema.Event) {
	for i := range a.builtIn {
		b := &a.builtIn[i]
		a.values = b.Append(a.values[:0], e)
		for j := range a.values {
			a.addValue(b.counts, &a.values[j], e.Time)
		}
	}
}

func (a *Dimensions) addFields(e *schema.Event) {
	for i := range e.Fields {
		f := &e.Fields[i]
		if i == len(a.fields) {
			a.fields = append(a.fields, cachedField{})
		}
		if f.Value.Kind == schema.Composite {
			a.addNested(f, e.Time)
			continue
		}
		if !a.fields[i].isSet || !wire.Equal(a.fields[i].name, f.Name) {
			a.fields[i] = cachedField{f.Name, a.findOrAddDimension(f.Name), true}
		}
		a.addValue(a.fields[i].counts, &f.Value, e.Time)
	}
}

func (a *Dimensions) addNested(f *schema.Field, t schema.Time) {
	if a.includesAll || slices.ContainsFunc(a.List, func(d *DimensionCounts) bool { return f.MayContain(d.Name) }) {
		f.Flatten(func(name string, v schema.Value) { a.addValue(a.findOrAddDimension(name), &v, t) })
	}
}

func (a *Dimensions) addValue(d *DimensionCounts, v *schema.Value, t schema.Time) {
	if d == nil || a.options.AcceptsValue != nil && !a.options.AcceptsValue(*v) {
		return
	}
	if d.lastEvent != a.eventNumber {
		d.lastEvent, d.eventCount = a.eventNumber, d.eventCount+1
		d.clearLatest()
	}
	index, isCounted := d.CountOnce(v, t, a.eventNumber)
	if !isCounted {
		return
	}
	if d.latestIndexes = append(d.latestIndexes, index); a.Details != nil && v.Kind <= schema.String {
		d.addNumber(v)
	}
	if entry := &d.Counts[index]; !d.IsOmitted && (entry.Count == 1 || a.options.FloorTime != nil) {
		a.chargeEntry(d, entry, 1, nil)
	}
}

func (d *DimensionCounts) clearLatest() {
	if d.latestIndexes = d.latestIndexes[:0]; d.IsOmitted {
		d.Reset()
	}
}

func (d *DimensionCounts) addNumber(v *schema.Value) {
	d.HasNumber = d.HasNumber || v.IsNumber()
	if v.Kind == schema.String && v.Text != "" && v.Text[0] > '9' && v.Text[0] < 0x80 { // a fast path for words
		return
	}
	if number := v.AsNumber(); number.Kind != schema.None {
		d.getStats().Add(number)
		d.hasInexactSum = d.hasInexactSum || number.Kind == schema.BigNumber
	}
}

func (d *DimensionCounts) getStats() *schema.Stats {
	if d.stats == nil {
		d.stats = new(schema.Stats)
	}
	return d.stats
}

// chargeEntry follows the addition of count events to entry. It adds them to its buckets: as buckets if set, and otherwise to the current
// period.
func (a *Dimensions) chargeEntry(d *DimensionCounts, entry *ValueCount, count int64, buckets []BucketCount) {
	const textBytesPerEntry = 256
	addedCount := len(buckets)
	if entry.Count == count && a.Details != nil {
		addedCount += 1 + len(entry.Value.Text)/textBytesPerEntry
	} else if entry.Count == count {
		addedCount++
	}
	if len(buckets) > 0 {
		entry.Buckets = append(entry.Buckets, buckets...)
	} else if a.options.FloorTime != nil && AddBucketCount(&entry.Buckets, a.period, count) {
		addedCount++
	}
	d.entryCount, a.entryCount = d.entryCount+addedCount, a.entryCount+addedCount
	if a.Details != nil && len(d.Counts) > MaxDetailedValues {
		a.omitValues(d)
	}
}

// omitValues discards d's counts, except those of its latest values.
func (a *Dimensions) omitValues(d *DimensionCounts) {
	counts := d.Counts
	d.IsOmitted, d.ValueCounter, a.entryCount, d.entryCount = true, ValueCounter{}, a.entryCount-d.entryCount, 0
	for i, index := range d.latestIndexes {
		d.latestIndexes[i] = d.FindOrAdd(&counts[index].Value)
		d.Counts[d.latestIndexes[i]].lastEvent = counts[index].lastEvent
	}
}

func (a *Dimensions) enforceEntryLimit() error {
	if a.entryCount > a.options.MaxEntries && a.Details == nil {
		return ErrBudgetExceeded
	}
	for a.entryCount > a.options.MaxEntries {
		a.omitValues(slices.MaxFunc(a.List, func(x, y *DimensionCounts) int { return x.entryCount - y.entryCount }))
	}
	return nil
}

// AppendLatest appends the values of the newest event that has any, in no particular order.
func (d *DimensionCounts) AppendLatest(dst []schema.Value) []schema.Value {
	dst = slices.Grow(dst, len(d.latestIndexes))
	for _, index := range d.latestIndexes {
		dst = append(dst, d.Counts[index].Value)
	}
	return dst
}

// dimensionPart is one dimension's aggregate of a later time range, from a summary or from another aggregator.
type dimensionPart struct {
	counts                              []ValueCount
	latest                              []schema.Value
	eventCount                          int64
	stats                               *schema.Stats
	isOmitted, hasNumber, hasInexactSum bool
}

func (a *Dimensions) mergeDimension(d *DimensionCounts, part *dimensionPart) {
	if part.eventCount == 0 {
		return
	}
	if part.isOmitted && !d.IsOmitted {
		a.omitValues(d)
	}
	for i := 0; i < len(part.counts) && !d.IsOmitted; i++ {
		if c := &part.counts[i]; a.options.AcceptsValue == nil || a.options.AcceptsValue(c.Value) {
			index := d.FindOrAdd(&c.Value)
			d.Counts[index].Add(c.First, c.Last, c.Count)
			a.chargeEntry(d, &d.Counts[index], c.Count, c.Buckets)
		}
	}
	d.clearLatest()
	for i := range part.latest {
		if a.options.AcceptsValue == nil || a.options.AcceptsValue(part.latest[i]) {
			d.latestIndexes = append(d.latestIndexes, d.FindOrAdd(&part.latest[i]))
		}
	}
	d.eventCount, d.HasNumber, d.hasInexactSum = d.eventCount+part.eventCount, d.HasNumber || part.hasNumber, d.hasInexactSum || part.hasInexactSum
	if a.Details != nil && part.stats != nil && part.stats.Count > 0 {
		d.getStats().Merge(part.stats)
	}
}

// Merge adds the aggregates of the next time range. Both aggregators must be detailed, and must not share a period.
func (a *Dimensions) Merge(later *Dimensions) {
	a.Events.Merge(&later.Events)
	a.Activity, a.HasMoreDimensions = append(a.Activity, later.Activity...), a.HasMoreDimensions || later.HasMoreDimensions
	a.Weekly.merge(&later.Weekly)
	a.grid.merge(&later.grid)
	for _, source := range later.List {
		if d := a.findOrAddDimension(source.Name); d != nil {
			d.Points, a.values = append(d.Points, source.Points...), source.AppendLatest(a.values[:0])
			a.mergeDimension(d, &dimensionPart{source.Counts, a.values, source.eventCount, source.stats, source.IsOmitted, source.HasNumber, source.hasInexactSum})
		}
	}
}

// AcceptsSummary implements Aggregator.
func (a *Dimensions) AcceptsSummary(s *Summary) bool {
	if a.options.FloorTime != nil && a.options.FloorTime(s.First) != a.options.FloorTime(s.Last) || !s.load() {
		return false
	}
	if a.options.HasGeofences && a.byName[schema.GeofenceName] != nil && s.findDimension(schema.PlaceName).eventCount > 0 {
		return false
	}
	return !slices.ContainsFunc(s.dimensions, func(stored storedDimension) bool {
		d := a.byName[stored.name]
		needsValues := d == nil && a.includesAll || d != nil && !d.IsOmitted
		return needsValues && stored.flags&isOmittedFlag != 0 || a.Details != nil && stored.flags&hasInexactSumFlag != 0
	})
}

// AddSummary implements Aggregator.
func (a *Dimensions) AddSummary(s *Summary) error {
	if a.options.FloorTime != nil {
		a.enterPeriod(s.First, int64(s.Count))
	}
	if a.Details != nil {
		s.addDetails(a.Details)
	}
	var stats schema.Stats
	for i := range s.dimensions {
		stored := &s.dimensions[i]
		d := a.findOrAddDimension(stored.name)
		if d == nil {
			continue
		}
		if a.counts = a.counts[:0]; !d.IsOmitted {
			a.counts = s.appendCounts(a.counts, stored)
		}
		a.values = s.appendLatest(a.values[:0], stored)
		s.loadStats(stored, &stats)
		a.mergeDimension(d, &dimensionPart{a.counts, a.values, stored.eventCount, &stats,
			stored.flags&isOmittedFlag != 0, stored.flags&hasNumberFlag != 0, stored.flags&hasInexactSumFlag != 0})
	}
	if err := a.enforceEntryLimit(); err != nil {
		return err
	}
	return a.Events.AddSummary(s)
}
