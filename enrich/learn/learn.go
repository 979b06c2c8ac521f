// Package learn updates the location library from the stations that events with a GPS fix observed.
package learn

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
)

// batchSize is the number of stations in one read-modify-write batch.
const batchSize = 16 << 10

// Apply applies the Data of all of one shard's chunks for one maintenance run, in any order. runNumber must be non-zero and differ from
// earlier ones. A retry with the same chunks is idempotent until the next run starts. Calls for one shard must not be concurrent.
//
// It returns the stations that became usable, became much more precise, or moved; a retry returns them again.
func Apply(ctx context.Context, lib enrich.Library, runNumber uint32, encoded [][]byte) ([]enrich.Key, error) {
	if runNumber == 0 {
		return nil, errors.New("invalid maintenance run number 0 for learning: it must be positive")
	}
	l := learner{lib: lib, runNumber: runNumber}
	return l.applyChunks(ctx, encoded)
}

// Operation selects how Apply uses observations. Its value is the first byte of a chunk.
type Operation byte

const (
	// Merge adds the observations to their stations.
	Merge Operation = iota + 1
	// Subtract removes observations that were merged exactly once, and keeps other devices' sums.
	Subtract
	// Discard deletes every tile that the observations may be in. Use it if it is unknown whether they were merged.
	Discard
	// Retract removes observations that were merged exactly once and, unlike Subtract, keeps the same device's other tiles.
	Retract
)

// learner applies observations to a library. If runNumber is 0 they are from a survey log, and are deduplicated by fingerprint instead.
type learner struct {
	lib         enrich.Library
	runNumber   uint32
	classifier  coverage.Classifier
	record      coverage.Record
	delta       coverage.History
	changedKeys []enrich.Key
	// logInputs holds a survey log's observations of each station, in row order.
	logInputs map[enrich.Key][]coverage.Tile
}

// stationDelta is the encoded observations of one station, and the operation to apply.
type stationDelta struct {
	key       enrich.Key
	operation Operation
	data      []byte
}

func (l *learner) applyChunks(ctx context.Context, encoded [][]byte) ([]enrich.Key, error) {
	deltas, err := l.parseChunks(encoded)
	if err != nil {
		return nil, err
	}
	for len(deltas) > 0 {
		var keys []enrich.Key
		var groups [][]stationDelta
		for len(deltas) > 0 && len(keys) < batchSize {
			n := 1
			for n < len(deltas) && deltas[n].key == deltas[0].key {
				n++
			}
			keys, groups, deltas = append(keys, deltas[0].key), append(groups, deltas[:n]), deltas[n:]
		}
		if err := l.applyBatch(ctx, keys, groups); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(l.changedKeys, enrich.Key.Compare)
	return l.changedKeys, nil
}

// parseChunks validates the chunks and returns their deltas, sorted by station.
func (l *learner) parseChunks(encoded [][]byte) ([]stationDelta, error) {
	var deltas []stationDelta
	for _, chunk := range encoded {
		if len(chunk) == 0 || Operation(chunk[0]) < Merge || Operation(chunk[0]) > Retract {
			return nil, coverage.ErrCorrupt
		}
		for remaining := chunk[1:]; len(remaining) > 0; {
			key, data, ok := enrich.CutKey(remaining)
			tail, isValid := l.delta.DecodePrefix(data)
			if !ok || !isValid {
				return nil, coverage.ErrCorrupt
			}
			remaining = tail
			deltas = append(deltas, stationDelta{key, Operation(chunk[0]), data[:len(data)-len(remaining)]})
		}
	}
	// Removals come first, so that they cannot delete what the same call merges.
	slices.SortFunc(deltas, func(a, b stationDelta) int {
		return cmp.Or(a.key.Compare(b.key), cmp.Compare(b.operation, a.operation))
	})
	return deltas, nil
}

func (l *learner) applyBatch(ctx context.Context, keys []enrich.Key, groups [][]stationDelta) error {
	updates, exists := make([]enrich.Station, 0, len(keys)), make([]bool, len(keys))
	var arena []byte
	apply := func(i int, s enrich.Station) error {
		exists[i] = true
		if err := l.record.Decode(s.Learned); err != nil {
			return err
		}
		deltas := groups[i]
		if s.Imported.OptedOut {
			deltas = slices.DeleteFunc(deltas, func(l stationDelta) bool { return l.operation == Merge })
		}
		if len(deltas) > 0 && l.markApplied(deltas) {
			if l.runNumber == 0 {
				deltas[0].data = l.trimImportedPrefix(deltas[0])
			}
			if cap(arena)-len(arena) < 2*enrich.MaxLearnedBytes {
				arena = make([]byte, 0, 32*enrich.MaxLearnedBytes)
			}
			start := len(arena)
			arena = l.appendUpdated(arena, &s, deltas)
			updates = append(updates, enrich.Station{Key: s.Key, Imported: s.Imported, Learned: arena[start:]})
		}
		if l.record.Changed && l.record.RunNumber == l.runNumber {
			l.changedKeys = append(l.changedKeys, s.Key)
		}
		return nil
	}
	err := l.lib.Get(ctx, keys, apply)
	for i := 0; i < len(keys) && err == nil; i++ {
		if !exists[i] {
			err = apply(i, enrich.Station{Key: keys[i]})
		}
	}
	if err != nil {
		return err
	}
	// Write even if updates is empty: an earlier attempt may have crashed before changing the version.
	return l.lib.PutLearned(ctx, updates)
}

// markApplied records deltas as applied to l.record, and reports whether they were new.
func (l *learner) markApplied(deltas []stationDelta) bool {
	r := &l.record
	if l.runNumber != 0 {
		isNew := r.RunNumber != l.runNumber
		r.RunNumber = l.runNumber
		return isNew
	}
	var fingerprint uint32
	for _, stationDelta := range deltas {
		fingerprint += uint32(xxh3.Hash(stationDelta.data))
	}
	if slices.Contains(r.LogFingerprints, fingerprint) {
		return false
	}
	r.LogFingerprints = append(r.LogFingerprints[max(len(r.LogFingerprints)+1-coverage.MaxLogFingerprints, 0):], fingerprint)
	return true
}

// trimImportedPrefix returns a survey log's encoded observations of a station without the longest previously imported prefix, for a log
// that has been appended to. It must be called after markApplied.
func (l *learner) trimImportedPrefix(full stationDelta) []byte {
	inputs, fingerprints := l.logInputs[full.key], l.record.LogFingerprints[:len(l.record.LogFingerprints)-1]
	if len(fingerprints) == 0 {
		return full.data
	}
	if l.delta.DecodePrefix(full.data); l.delta.OptedOut {
		return full.data
	}
	var prefix, suffix coverage.History
	var encoded []byte
	prefixLength := 0
	for i, observation := range inputs {
		prefix.Add(&observation)
		if encoded = prefix.Append(encoded[:0]); slices.Contains(fingerprints, uint32(xxh3.Hash(encoded))) {
			prefixLength = i + 1
		}
	}
	for _, observation := range inputs[prefixLength:] {
		suffix.Add(&observation)
	}
	return suffix.Append(nil)
}

// appendUpdated appends l.record, which is the learned part of old, with deltas applied, or nothing if no observation remains.
func (l *learner) appendUpdated(dst []byte, old *enrich.Station, deltas []stationDelta) []byte {
	r, before := &l.record, l.record.Footprint
	for _, stationDelta := range deltas {
		l.delta.DecodePrefix(stationDelta.data)
		switch stationDelta.operation {
		case Merge:
			r.Merge(&l.delta)
		case Retract:
			r.Retract(&l.delta)
		default:
			r.Remove(&l.delta, stationDelta.operation == Discard)
		}
	}
	if r.IsEmpty() {
		r.Changed = false
		return dst
	}
	for {
		l.classifier.UpdateSummary(r, deltas[0].key.Kind().Params())
		if l.runNumber != 0 {
			r.Changed = r.Footprint.ImprovesOn(before)
		}
		encoded := r.Append(dst)
		// No event needs reprocessing while a more precise imported footprint takes precedence.
		if l.runNumber != 0 && r.Changed && old.HasSameFootprint(&enrich.Station{Key: old.Key, Imported: old.Imported, Learned: encoded[len(dst):]}) {
			r.Changed = false
			encoded = r.Append(dst)
		}
		if len(encoded)-len(dst) <= enrich.MaxLearnedBytes {
			return encoded
		}
		r.Coarsen() // two years of many observations exceed MaxLearnedBytes
	}
}

// Preview computes the result of Apply for individual stations, without writing to a library.
type Preview struct {
	learner learner
	deltas  map[enrich.Key][]stationDelta
}

// NewPreview takes the Data of chunks, as Apply does.
func NewPreview(encoded [][]byte) (*Preview, error) {
	p := &Preview{deltas: map[enrich.Key][]stationDelta{}}
	deltas, err := p.learner.parseChunks(encoded)
	for _, l := range deltas {
		p.deltas[l.key] = append(p.deltas[l.key], l)
	}
	return p, err
}

// Apply updates s.Learned, which may become empty.
func (p *Preview) Apply(s *enrich.Station) error {
	deltas := p.deltas[s.Key]
	if len(deltas) == 0 {
		return nil
	}
	if err := p.learner.record.Decode(s.Learned); err != nil {
		return err
	}
	s.Learned = p.learner.appendUpdated(nil, s, deltas)
	return nil
}
