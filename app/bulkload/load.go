// Package bulkload imports labels from CSV and Roaring files, and exports sets of entities in those formats.
package bulkload

import (
	"bufio"
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/label"
	"spoor/internal/numbering"
	"spoor/internal/table"
	"spoor/query"
	"spoor/schema"
)

const (
	// maxIDs limits the ids in one file.
	maxIDs = 100_000_000
	// maxUnknownIDs limits the ids without ordinals in one load, since they are sorted in memory.
	maxUnknownIDs = 10_000_000
)

func newTooManyIDsError() error {
	return query.NewError(query.ErrLimitExceeded, "the file exceeds the limit of %d ids: load the label as a bitmap of ordinals", maxIDs)
}

// Format is a file format.
type Format string

// The supported file formats.
const (
	CSV       Format = "csv"
	Roaring32 Format = "roaring"
	Roaring64 Format = "roaring64"
)

// Bits specifies whether a bitmap's values are ids or ordinals.
type Bits string

// The valid values of Bits.
const (
	IDs      Bits = "ids"
	Ordinals Bits = "ordinals"
)

// Check requires an explicit value, since the wrong one would label unrelated entities.
func (b Bits) Check() error {
	if b != IDs && b != Ordinals {
		return query.NewInvalidError("bits must be ids or ordinals, to specify the type of the bitmap's values, got %.60q", string(b))
	}
	return nil
}

// Loaded is the result of replacing one label.
type Loaded struct {
	query.SavedLabel
	Ignored uint64 `json:"ignored,omitempty" doc:"Placeholder ids, and unassigned ordinals."`
	Column  string `json:"column,omitempty" doc:"The header of the column that the ids were read from."`
}

// Options configure a Loader.
type Options struct {
	Dialect table.Dialect
	// Column is the header of the id column. By default it is inferred.
	Column string
	// AllowEmpty permits input with no ids to create an empty label.
	AllowEmpty bool
}

// inputStats has the id counts and column names of one label's input.
type inputStats struct {
	idCount, ignoredCount uint64
	columns               []string
}

// Loader accumulates labels from files. No label changes until Save.
type Loader struct {
	engine  *engine.Engine
	options Options
	sets    map[string]*label.Members
	stats   map[string]*inputStats

	// ids has the ids that are pending a dictionary lookup.
	ids            numbering.Interner[string]
	pendingMembers []membership

	live                *roaring.Bitmap // the live entities, read before the first lookup
	remainingUnknownIDs int             // the remaining quota of unknown ids, initially maxUnknownIDs
	knownCount          int             // the number of ids found in the dictionary
}

type membership struct {
	idIndex int
	set     *label.Members
}

// NewLoader returns a loader, which is not safe for concurrent use.
func NewLoader(e *engine.Engine, options Options) *Loader {
	return &Loader{engine: e, sets: map[string]*label.Members{}, options: options, stats: map[string]*inputStats{}, remainingUnknownIDs: maxUnknownIDs}
}

func (l *Loader) getOrCreateMembers(name string) (*label.Members, error) {
	if set := l.sets[name]; set != nil {
		return set, nil
	}
	if name == "" {
		return nil, query.NewInvalidError("the label name is empty: set --label, or load a table of (id, label)")
	}
	if err := query.CheckLabelName(name); err != nil {
		return nil, err
	}
	if len(l.sets) == query.MaxLabels {
		return nil, query.NewInvalidError("the input exceeds the limit of %d labels: check that the label is the second column", query.MaxLabels)
	}
	name = strings.Clone(name)
	l.sets[name], l.stats[name] = &label.Members{Ordinals: roaring.New()}, &inputStats{}
	return l.sets[name], nil
}

func (l *Loader) addID(ctx context.Context, set *label.Members, id string) error {
	const batchSize = 1 << 14
	n, _ := l.ids.Intern(id)
	if l.pendingMembers = append(l.pendingMembers, membership{n, set}); len(l.pendingMembers) < batchSize {
		return nil
	}
	return l.resolvePending(ctx)
}

// resolvePending looks up the pending ids. An id without an ordinal becomes an unresolved member.
func (l *Loader) resolvePending(ctx context.Context) (err error) {
	if l.live == nil {
		if l.live, err = l.engine.Querier.SelectMembers(ctx, "true"); err != nil {
			return err
		}
	}
	st, err := l.engine.Journal.State(ctx)
	if err != nil {
		return err
	}
	entries, err := l.engine.Index.Dictionary.Find(ctx, st, l.ids.Keys, nil)
	if err != nil {
		return err
	}
	for _, m := range l.pendingMembers {
		if e := entries[m.idIndex]; e.Ordinal != dictionary.InvalidOrdinal {
			m.set.Ordinals.Add(e.Ordinal)
			l.knownCount++
		} else if l.remainingUnknownIDs--; l.remainingUnknownIDs >= 0 {
			m.set.Unresolved, m.set.Checked = append(m.set.Unresolved, label.NewUnresolvedMember(e)), l.live
		} else {
			return query.NewError(query.ErrLimitExceeded, "the input exceeds the limit of %d unknown ids: ingest their events first, or load fewer labels at once", maxUnknownIDs)
		}
	}
	l.ids.Reset()
	l.pendingMembers = l.pendingMembers[:0]
	return nil
}

// Read adds a file to one label.
func (l *Loader) Read(ctx context.Context, name string, r io.Reader, format Format, bits Bits) error {
	if _, err := l.getOrCreateMembers(name); err != nil {
		return err
	}
	if format != CSV {
		return l.readBitmap(ctx, name, r, format, bits)
	}
	return l.readList(ctx, r, func(list *List) error {
		err := list.EachID(func(id string) error {
			if other := strings.TrimSpace(list.rows.Cell(list.labelColumn)); other != "" && other != name {
				return query.NewInvalidError("the row has another label, %.150q: load a table of several labels with `spoor bitmap load`, without --label", other)
			}
			return l.addRow(ctx, list, name, id)
		})
		l.stats[name].ignoredCount += list.PlaceholderCount
		return err
	})
}

// readList opens a table for readRows, and then checks that its id column was inferred correctly.
func (l *Loader) readList(ctx context.Context, r io.Reader, readRows func(*List) error) error {
	list, err := OpenList(r, l.engine.Schema().Entity, l.options)
	if err != nil {
		return err
	}
	if list.alternativeColumn == "" {
		return readRows(list)
	}
	if err := l.resolvePending(ctx); err != nil {
		list.rows.Close()
		return err
	}
	knownBefore := l.knownCount
	if err := readRows(list); err != nil {
		return err
	}
	if err := l.resolvePending(ctx); err != nil {
		return err
	}
	if list.rowCount > 0 && l.knownCount == knownBefore {
		return query.NewInvalidError("the column %.60q has no known id, and the column %.60q may have the ids: set column to one of them", list.getColumnName(), list.alternativeColumn)
	}
	return nil
}

// addRow adds the id of a list's current row to a label.
func (l *Loader) addRow(ctx context.Context, list *List, name, id string) error {
	if list.rowCount > maxIDs {
		return newTooManyIDsError()
	}
	set, err := l.getOrCreateMembers(name)
	if err != nil {
		return err
	}
	stats := l.stats[name]
	if column := list.getColumnName(); column != "" && !slices.Contains(stats.columns, column) {
		stats.columns = append(stats.columns, column)
	}
	// A file that has only a header of an unrecognised name is still empty.
	if list.rowCount > 1 || list.rows.HasHeader || !idHeaderPattern.MatchString(id) {
		stats.idCount++
	}
	return l.addID(ctx, set, id)
}

// ReadAny adds a file of any format, optionally compressed, to label name. If isDefault is set, a table's own labels take precedence.
func (l *Loader) ReadAny(ctx context.Context, name string, isDefault bool, r io.Reader, bits Bits) error {
	content, err := table.Decompress(r)
	if err != nil {
		return wrapReadError(err)
	}
	defer content.Close() //nolint:errcheck // a failed Close loses no data that was read
	buffered := bufio.NewReader(content)
	prefix, _ := buffered.Peek(16) // a read error recurs on the next read
	if len(prefix) == 0 && isDefault && !l.options.AllowEmpty {
		return query.NewInvalidError("the file is empty, which may indicate a failed export: to clear a label, add --allow-empty")
	}
	if format := detectFormat(prefix); format != CSV || !isDefault {
		return l.Read(ctx, name, buffered, format, bits)
	}
	return l.readList(ctx, buffered, func(list *List) error { return l.readLabelledRows(ctx, list, name) })
}

// readLabelledRows adds each row to its own label, or to name if the rows have none.
func (l *Loader) readLabelledRows(ctx context.Context, list *List, name string) error {
	labelled := list.rows.HasHeader && list.labelColumn >= 0
	if columns := findColumns(list.rows.Header, getLabelColumnNames()...); labelled && len(columns) > 1 {
		list.rows.Close()
		return query.NewInvalidError("the label column is ambiguous among the columns %.60q: remove all but one", columns[:min(len(columns), 10)])
	}
	err := list.ForEachRow(func(id, label string) error {
		if list.rowCount == 1 && label != "" {
			labelled = true
		}
		if labelled != (label != "") {
			return query.NewInvalidError("the label is missing in this row or in the first row: either all rows or none must have one")
		} else if !labelled {
			label = name
		} else if !list.rows.HasHeader && l.sets[label] == nil {
			if err := l.checkColumnOrder(ctx, id, label); err != nil {
				return err
			}
		}
		return l.addRow(ctx, list, label, id)
	})
	if err != nil || labelled {
		return err
	}
	if _, err := l.getOrCreateMembers(name); err != nil {
		return err
	}
	l.stats[name].ignoredCount += list.PlaceholderCount
	return nil
}

// checkColumnOrder rejects a (label, id) row. It would create a label named after each entity, and erasure does not cover label names.
func (l *Loader) checkColumnOrder(ctx context.Context, id, label string) error {
	swapped, err := schema.NormalizeID(label)
	if err != nil || swapped == id {
		return nil //nolint:nilerr // label is not a valid id
	}
	st, err := l.engine.Journal.State(ctx)
	if err != nil {
		return err
	}
	entries, err := l.engine.Index.Dictionary.Find(ctx, st, []string{id, swapped}, nil)
	if err == nil && entries[0].Ordinal == dictionary.InvalidOrdinal && entries[1].Ordinal != dictionary.InvalidOrdinal {
		return query.NewInvalidError("the second column has a known id and the first does not: add the header label,id or id,label")
	}
	return err
}

func detectFormat(prefix []byte) Format {
	// Text can start with either cookie's two bytes, but only UTF-16 has zero bytes this early.
	isCookie := func(b []byte) bool {
		return len(b) >= 4 && (littleEndian.Uint32(b) == plainCookie || littleEndian.Uint16(b) == runCookie && !isText(prefix))
	}
	switch {
	case len(prefix) >= 8 && littleEndian.Uint32(prefix[4:]) == 0 && (len(prefix) == 8 && littleEndian.Uint32(prefix) == 0 || len(prefix) == 16 && isCookie(prefix[12:])):
		return Roaring64
	case isCookie(prefix):
		return Roaring32
	}
	return CSV
}

func isText(prefix []byte) bool {
	return !strings.ContainsFunc(string(prefix), func(r rune) bool { return r < '\t' || r > '~' })
}

func (l *Loader) readBitmap(ctx context.Context, name string, r io.Reader, format Format, bits Bits) error {
	if err := bits.Check(); err != nil {
		return err
	}
	if l.options.Column != "" {
		return query.NewInvalidError("column applies only to a table, but the input is a bitmap and column is %.60q", l.options.Column)
	}
	maxCardinality := uint64(maxIDs)
	if bits == Ordinals {
		maxCardinality = math.MaxUint64
	}
	file, err := readPortable(r, format == Roaring64, maxCardinality)
	if err != nil {
		return err
	}
	set, stats := l.sets[name], l.stats[name]
	return file.eachBitmap(func(high uint64, low *roaring.Bitmap) error {
		if bits == Ordinals {
			return l.addOrdinals(ctx, name, high, low)
		}
		for it := low.Iterator(); it.HasNext(); {
			id, err := schema.NormalizeID(strconv.FormatUint(high|uint64(it.Next()), 10))
			if err != nil {
				stats.ignoredCount++
				continue
			}
			stats.idCount++
			if err := l.addID(ctx, set, id); err != nil {
				return err
			}
		}
		return nil
	})
}

// addOrdinals skips unassigned ordinals, or entities that are assigned them later would become members.
func (l *Loader) addOrdinals(ctx context.Context, name string, high uint64, ordinals *roaring.Bitmap) error {
	if high > 0 && !ordinals.IsEmpty() {
		return query.NewInvalidError("bits is ordinals, but label %.150q has bitmap values above 32 bits", name)
	}
	live, err := l.engine.Querier.SelectMembers(ctx, "true")
	if err != nil {
		return err
	}
	d := l.engine.Index.Dictionary
	ordinalLimit, err := d.ReadOrdinalLimit(ctx)
	if err != nil {
		return err
	}
	assigned, inactive := roaring.And(ordinals, live), roaring.AndNot(ordinals, live)
	inactive.RemoveRange(uint64(ordinalLimit), 1<<32)
	if inactive, err = d.ExcludeErased(ctx, l.engine.Journal.LastState(), inactive); err != nil {
		return err
	}
	err = d.EachID(ctx, inactive, func(named []dictionary.Ordinal, _ []string) error {
		assigned.AddMany(named)
		return nil
	})
	l.sets[name].Ordinals.Or(assigned)
	l.stats[name].idCount += assigned.GetCardinality()
	l.stats[name].ignoredCount += ordinals.GetCardinality() - assigned.GetCardinality()
	return err
}

// CheckNotEmpty returns an error if the input has no ids for a label, unless Options.AllowEmpty is set.
// A failed export looks the same, and would clear an opt-out list.
func (l *Loader) CheckNotEmpty() error {
	const hint = "set allow_empty=true, or --allow-empty, if that is intended"
	if l.options.AllowEmpty {
		return nil
	}
	if len(l.sets) == 0 {
		return query.NewInvalidError("the input has no ids: %s", hint)
	}
	for _, name := range l.ListNames() {
		if stats := l.stats[name]; stats.idCount == 0 {
			return query.NewInvalidError("the input has no ids for the label %q (%d ignored), which would be empty: %s", name, stats.ignoredCount, hint)
		}
	}
	return nil
}

// Save replaces the labels that were read, and returns them in order of name.
func (l *Loader) Save(ctx context.Context) ([]Loaded, error) {
	if err := l.CheckNotEmpty(); err != nil {
		return nil, err
	}
	if err := l.resolvePending(ctx); err != nil {
		return nil, err
	}
	saved, err := l.engine.Querier.SaveLabels(ctx, l.sets)
	loaded := make([]Loaded, len(saved))
	for i, label := range saved {
		stats := l.stats[label.Name]
		loaded[i] = Loaded{label, stats.ignoredCount, strings.Join(stats.columns, ", ")}
	}
	return loaded, err
}

// ListNames returns the labels that Save will replace.
func (l *Loader) ListNames() []string { return slices.Sorted(maps.Keys(l.sets)) }
