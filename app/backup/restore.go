package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine"
	"spoor/app/maintain"
	"spoor/bitmap/dictionary"
	"spoor/bitmap/label"
	"spoor/bitmap/trait"
	"spoor/enrich"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

const (
	flushThresholdBytes = 48 << 20
	batchSize           = 1 << 14
)

// Restore loads a backup into an empty store. From the first write until it succeeds, the store is marked so that it cannot be opened.
func Restore(ctx context.Context, e *engine.Engine, r io.Reader) (Summary, error) {
	x := newRestorer(e)
	defer x.traits.Close()
	err := eachRecord(r, func(k recordKind, record []byte) error {
		if (k == headerKind) == x.hasStarted {
			return errCorrupt
		}
		if err := x.restoreRecord(ctx, k, record); err != nil || x.edit.Bytes()+x.rawCells.Bytes() < flushThresholdBytes && len(x.stations) < 8*batchSize {
			return err
		}
		return x.flush(ctx)
	})
	if err == nil && !x.hasStarted {
		err = errCorrupt
	}
	if err == nil {
		err = x.finishRestore(ctx)
	}
	if err != nil && x.hasStarted {
		err = fmt.Errorf("%w; the store is partially restored and cannot be opened: delete it, and restore again", err)
	}
	return x.summary, err
}

type restorer struct {
	*engine.Engine
	hasStarted bool
	summary    Summary
	// lastRun is the number of the source's last maintenance run.
	lastRun uint32
	// hasDirtyBlocks is set if a restored block satisfies needsMaintenance.
	hasDirtyBlocks bool

	arena    block.Arena
	edit     block.Edit
	rawCells store.Batch
	stations []enrich.Station
	labels   map[string]*label.Members
	traits   *trait.Restorer
	erasures map[journal.Key]schema.Time
	// erasedTimes has the tombstones of erased events with future timestamps.
	erasedTimes store.Batch
}

func newRestorer(e *engine.Engine) *restorer {
	return &restorer{Engine: e, traits: e.Index.Traits.NewRestorer(), erasures: map[journal.Key]schema.Time{}, labels: map[string]*label.Members{}}
}

func (re *restorer) restoreRecord(ctx context.Context, k recordKind, record []byte) error {
	const keyBytes = len(journal.Key{})
	r := wire.NewReader(record)
	switch k {
	case headerKind:
		return re.restoreHeader(ctx, record)
	case labelKind:
		return re.restoreLabel(ctx, &r)
	case unresolvedKind:
		members := re.labels[string(r.ReadBytes())]
		if members == nil || r.Len()%label.UnresolvedMemberBytes != 0 {
			return errCorrupt
		}
		for w := range slices.Chunk(r.ReadRemaining(), label.UnresolvedMemberBytes) {
			members.Unresolved = append(members.Unresolved, label.UnresolvedMember(w))
		}
	case traitKind:
		return re.traits.AddRecord(ctx, record)
	case eventsKind:
		row, meta := re.arena.Clone(r.ReadN(keyBytes)), readBlock(&r)
		if meta.Column = re.arena.Clone(meta.Column); r.IsCorrupt() || len(meta.Column) == 0 {
			return errCorrupt
		}
		re.hasDirtyBlocks = re.hasDirtyBlocks || needsMaintenance(meta)
		re.summary.Events += int64(meta.Count)
		re.edit.Put(store.Events, row, meta, meta.Body)
	case erasureKind:
		if key, before, times := r.ReadN(keyBytes), schema.Time(r.ReadUint()), block.ReadTimes(nil, &r); !r.IsCorrupt() {
			block.MarkErasedTimes(&re.erasedTimes, bytes.Clone(key), times)
			re.erasures[journal.Key(key)] = max(re.erasures[journal.Key(key)], before)
		}
	case rawKind:
		t := store.Table(r.Byte())
		if t != store.Dictionary && t != store.Control {
			return errCorrupt
		}
		re.rawCells.Put(t, re.arena.Clone(r.ReadBytes()), re.arena.Clone(r.ReadBytes()), re.arena.Clone(r.ReadRemaining()))
	case stationKind:
		s, ok := enrich.ParseStation(re.arena.Clone(record))
		if re.stations = append(re.stations, s); !ok {
			return errCorrupt
		}
	default:
		return errCorrupt
	}
	if r.IsCorrupt() {
		return errCorrupt
	}
	return nil
}

func (re *restorer) restoreHeader(ctx context.Context, record []byte) error {
	var h Header
	if json.Unmarshal(record, &h) != nil {
		return errCorrupt
	}
	if h.Format != journal.BaseFormat {
		return fmt.Errorf("the backup has store format %d, but this build of spoor reads only format %d", h.Format, journal.BaseFormat)
	}
	s, err := schema.Parse([]byte(h.Schema))
	if err != nil {
		return fmt.Errorf("parsing the backup's schema: %w", err)
	}
	// Any entity, label, rule or other data implies a Control row.
	err = re.Journal.Store.Scan(ctx, store.Control, store.NewFullSplit(), func(c store.Cell) error {
		if journal.OwnsRow(c.Row) && re.Journal.LastState().Compacted == 0 {
			return nil
		}
		return errors.New("the store has data already: restore into a new one")
	})
	if err == nil {
		err = re.Journal.BeginRestore(ctx, h.Salt, s)
	}
	if err != nil {
		return err
	}
	re.hasStarted, re.summary.StartedAt, re.lastRun = true, h.StartedAt, h.LastRun
	return re.Maintainer.ResumeAfter(ctx, max(h.LastRun, 1)-1) // indexCompactedEvents repeats the last run's number
}

func (re *restorer) restoreLabel(ctx context.Context, r *wire.Reader) error {
	name := string(r.ReadBytes())
	if re.labels[name] == nil {
		bufferedBytes := uint64(0)
		for _, members := range re.labels {
			bufferedBytes += members.Ordinals.GetSizeInBytes() + uint64(len(members.Unresolved)*label.UnresolvedMemberBytes)
		}
		if bufferedBytes > flushThresholdBytes || len(re.labels) == 256 {
			if err := re.saveLabels(ctx); err != nil {
				return err
			}
		}
		re.labels[name] = &label.Members{Ordinals: roaring.New()}
	}
	var ordinals []dictionary.Ordinal
	for o := dictionary.Ordinal(0); r.Len() > 0; ordinals = append(ordinals, o) {
		o += dictionary.Ordinal(r.ReadUint())
	}
	if re.labels[name].Ordinals.AddMany(ordinals); r.IsCorrupt() {
		return errCorrupt
	}
	return nil
}

func (re *restorer) saveLabels(ctx context.Context) error {
	defer clear(re.labels)
	re.summary.Labels += int64(len(re.labels))
	return re.Index.Labels.Save(ctx, re.labels)
}

func (re *restorer) flush(ctx context.Context) error {
	re.edit.AppendPuts(&re.rawCells)
	if err := re.rawCells.LoadAll(ctx, re.Journal.Store); err != nil {
		return err
	}
	err := re.putStations(ctx)
	re.rawCells.Reset()
	re.edit.Reset()
	re.arena.Reset()
	re.stations = re.stations[:0]
	return err
}

// putStations does not overwrite existing stations, since the library may be shared and newer than the backup.
func (re *restorer) putStations(ctx context.Context) error {
	if len(re.stations) == 0 {
		return nil
	}
	re.summary.Stations += int64(len(re.stations))
	keys := make([]enrich.Key, len(re.stations))
	for i := range keys {
		keys[i] = re.stations[i].Key
	}
	err := re.Library.Get(ctx, keys, func(i int, existing enrich.Station) error {
		if existing.Imported != (enrich.Imported{}) {
			re.stations[i].Imported = enrich.Imported{}
		}
		if len(existing.Learned) > 0 {
			re.stations[i].Learned = nil
		}
		return nil
	})
	imported := slices.DeleteFunc(slices.Clone(re.stations), func(s enrich.Station) bool { return s.Imported == enrich.Imported{} })
	learned := slices.DeleteFunc(re.stations, func(s enrich.Station) bool { return len(s.Learned) == 0 })
	if err == nil && len(imported) > 0 {
		err = re.Library.PutImported(ctx, imported)
	}
	if err == nil && len(learned) > 0 {
		err = re.Library.PutLearned(ctx, learned)
	}
	return err
}

func (re *restorer) finishRestore(ctx context.Context) error {
	if err := errors.Join(re.flush(ctx), re.saveLabels(ctx), re.traits.Flush(ctx)); err != nil {
		return err
	}
	re.summary.Traits = re.traits.TraitCount
	if len(re.erasedTimes.Mutations()) > 0 {
		if err := re.Journal.Store.Apply(ctx, &re.erasedTimes); err != nil {
			return err
		}
	}
	if err := re.indexCompactedEvents(ctx); err != nil {
		return err
	}
	if err := re.markDirtyEntities(ctx); err != nil {
		return err
	}
	// Replaying each erasure also completes those that were in progress during the backup.
	re.summary.Erasures = int64(len(re.erasures))
	keys := slices.SortedFunc(maps.Keys(re.erasures), func(a, b journal.Key) int { return bytes.Compare(a[:], b[:]) })
	for chunk := range slices.Chunk(keys, batchSize) {
		entries := make([]dictionary.Entry, len(chunk))
		for i, key := range chunk {
			entries[i] = dictionary.Entry{Key: key, ErasedBefore: re.erasures[key]}
		}
		if err := re.Maintainer.RecordErasures(ctx, entries); err != nil {
			return err
		}
	}
	if _, err := re.Maintainer.Run(ctx, maintain.Options{Workers: re.Workers}); err != nil {
		return err
	}
	if err := re.LiveLabels().BindRestoredLabels(ctx); err != nil {
		return err
	}
	return re.Journal.EndRestore(ctx)
}
