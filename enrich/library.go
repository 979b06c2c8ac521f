// Package enrich locates events from the stations that they observed. A Library stores station positions, which
// packages importer and learn write. A Locator reads it, approximately at ingest (Fill) and precisely afterwards (Refine).
package enrich

import (
	"context"
	"encoding/binary"

	"spoor/internal/wire"
)

// MaxLearnedBytes is the maximum size of Station.Learned.
const MaxLearnedBytes = 3 << 10

// Library stores stations. It is safe for concurrent use, and package enrichtest is its conformance suite. A transient error matches
// store.ErrUnavailable, and no call returns partial results without an error.
//
// visit runs on the caller's goroutine, and Learned is valid until it returns. An error from visit ends the call and is returned.
type Library interface {
	// Get visits each of keys that exists, once and in any order; i is its index in keys. keys must be distinct.
	Get(ctx context.Context, keys []Key, visit func(i int, s Station) error) error

	// PutImported replaces the Imported part of each station, an access point or a cell tower, and preserves Learned. Keys must be
	// distinct. Once all are durable it changes Version.Imported, even if stations is empty. After an error any subset may be written; a
	// retry is safe.
	PutImported(ctx context.Context, stations []Station) error

	// PutLearned is like PutImported, but replaces the Learned parts, of any kind of station, and changes Version.Learned. An empty Learned
	// part deletes the stored one.
	PutLearned(ctx context.Context, stations []Station) error

	// Scan visits every station once, in any order.
	Scan(ctx context.Context, visit func(Station) error) error

	// Size estimates the number of stations with EstimateSize.
	Size(ctx context.Context) (int64, error)

	// Version returns the library's version in one read. It is zero for a library that has never been written.
	Version(ctx context.Context) (Version, error)
}

// Station is the value stored under one key. Either part may be absent.
type Station struct {
	Key      Key
	Imported Imported // the imported position, or zero if absent
	Learned  []byte   // the learned record, which is opaque to a back end; empty if absent
}

// Imported is a station's position from an imported file. Either Radius or OptedOut is set.
type Imported struct {
	Lat, Lon int32 // coordinates in units of 1e-7 degrees
	Radius   int32 // the coverage radius in metres
	OptedOut bool
}

// Version identifies a state of a library. Its fields are unordered tokens. A write replaces one with a random value, or atomically adds 1
// to it, which lets the writer detect that there was no other write and keep its cache.
type Version struct{ Imported, Learned int64 }

// EstimateSize extrapolates from a sample of a hash-partitioned library. count returns the number of stations in the first of parts equal
// ranges. The result is exact for a small library, and otherwise within about 5%.
func EstimateSize(count func(parts int) (int64, error)) (int64, error) {
	const minSampleSize = 2000
	for parts := 1 << 15; ; parts /= 8 {
		if n, err := count(parts); err != nil || n >= minSampleSize || parts == 1 {
			return n * int64(parts), err
		}
	}
}

// AppendTo appends s in an encoding that is independent of the library's backend.
func (s Station) AppendTo(dst []byte) []byte {
	optedOut := int32(0)
	if s.Imported.OptedOut {
		optedOut = 1
	}
	dst = s.Key.Append(dst)
	for _, n := range [...]int32{s.Imported.Lat, s.Imported.Lon, s.Imported.Radius, optedOut} {
		dst = binary.AppendVarint(dst, int64(n))
	}
	return append(dst, s.Learned...)
}

// ParseStation is the inverse of AppendTo. The station aliases b.
func ParseStation(b []byte) (Station, bool) {
	key, rest, ok := CutKey(b)
	r := wire.NewReader(rest)
	s := Station{key, Imported{int32(r.ReadInt()), int32(r.ReadInt()), int32(r.ReadInt()), r.ReadInt() == 1}, r.ReadRemaining()}
	return s, ok && !r.IsCorrupt() && len(s.Learned) <= MaxLearnedBytes
}
