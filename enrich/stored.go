package enrich

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"

	"spoor/enrich/internal/coverage"
	"spoor/store"
)

// A station is a row with one column for each part. The row versionName, which is not a valid key, stores the version: a random
// token in each of the same columns, and a count of PutLearned calls that is added to the learned token.
const (
	importedColumn   = "i"
	learnedColumn    = "l"
	writeCountColumn = "m"
	versionName      = "version"
	importedSize     = 13
)

// NewStoreLibrary returns the library stored in the Library table of s.
func NewStoreLibrary(s store.Store) Library { return storeLibrary{s} }

type storeLibrary struct{ store store.Store }

type rowArena []byte

func newRowArena(rows int) rowArena { return make(rowArena, 0, rows*18) }

func (a *rowArena) appendRow(k Key) []byte {
	var name [16]byte
	start := len(*a)
	*a = store.AppendRowKey(*a, string(k.Append(name[:0])))
	return (*a)[start:len(*a):len(*a)]
}

func (l storeLibrary) Get(ctx context.Context, keys []Key, visit func(int, Station) error) error {
	arena, ranges := newRowArena(len(keys)), make([]store.Range, len(keys))
	for i, k := range keys {
		ranges[i].Row = arena.appendRow(k)
	}
	rows := rowAssembler{visit: visit}
	err := l.store.Read(ctx, store.Library, ranges, func(i int, column, value []byte) error {
		return rows.add(i, keys[i], column, value)
	})
	if err != nil {
		return err
	}
	return rows.flush()
}

func (l storeLibrary) Scan(ctx context.Context, visit func(Station) error) error {
	rows := rowAssembler{visit: func(_ int, s Station) error { return visit(s) }}
	err := l.store.Scan(ctx, store.Library, store.NewFullSplit(), func(c store.Cell) error {
		if string(c.Row[2:]) == versionName {
			return nil
		}
		key, _, ok := CutKey(c.Row[2:])
		if !ok {
			return coverage.ErrCorrupt
		}
		return rows.add(0, key, c.Column, c.Value)
	})
	if err != nil {
		return err
	}
	return rows.flush()
}

// rowAssembler combines the consecutive cells of each row into a station.
type rowAssembler struct {
	visit   func(int, Station) error
	index   int
	station Station
}

func (a *rowAssembler) add(index int, key Key, column, value []byte) error {
	if key != a.station.Key {
		if err := a.flush(); err != nil {
			return err
		}
		a.index, a.station = index, Station{Key: key, Learned: a.station.Learned[:0]}
	}
	switch {
	case string(column) == learnedColumn:
		a.station.Learned = append(a.station.Learned, value...)
	case string(column) == importedColumn && len(value) == importedSize:
		word := func(i int) int32 { return int32(binary.BigEndian.Uint32(value[4*i:])) }
		a.station.Imported = Imported{word(0), word(1), word(2), value[12] != 0}
	default:
		return coverage.ErrCorrupt
	}
	return nil
}

func (a *rowAssembler) flush() error {
	if a.station.Key == (Key{}) {
		return nil
	}
	return a.visit(a.index, a.station)
}

func (l storeLibrary) PutImported(ctx context.Context, stations []Station) error {
	arena, values := newRowArena(len(stations)), make([]byte, len(stations)*importedSize)
	cells, column := make([]store.Cell, len(stations)), []byte(importedColumn)
	for i, s := range stations {
		value := values[i*importedSize:][:importedSize]
		for j, word := range [...]int32{s.Imported.Lat, s.Imported.Lon, s.Imported.Radius} {
			binary.BigEndian.PutUint32(value[4*j:], uint32(word))
		}
		if s.Imported.OptedOut {
			value[12] = 1
		}
		cells[i] = store.Cell{Row: arena.appendRow(s.Key), Column: column, Value: value}
	}
	if len(cells) > 0 {
		if err := l.store.Load(ctx, store.Library, cells); err != nil {
			return err
		}
	}
	return store.Put(ctx, l.store, store.Library, store.NewRowKey(versionName), column, binary.BigEndian.AppendUint64(nil, rand.Uint64()))
}

// PutLearned does not bulk load, since each small maintenance run would add files that every lookup must search.
func (l storeLibrary) PutLearned(ctx context.Context, stations []Station) error {
	arena, column := newRowArena(len(stations)), []byte(learnedColumn)
	var b store.Batch
	for _, s := range stations {
		if len(s.Learned) == 0 {
			b.Delete(store.Library, arena.appendRow(s.Key), column)
		} else {
			b.Put(store.Library, arena.appendRow(s.Key), column, s.Learned)
		}
	}
	if len(stations) > 0 {
		if err := l.store.Apply(ctx, &b); err != nil {
			return err
		}
	}
	return l.incrementWriteCount(ctx)
}

// incrementWriteCount adds 1 to the count in the cell's high 32 bits. Its low bits are random, so that two writers' swaps are never equal.
func (l storeLibrary) incrementWriteCount(ctx context.Context) error {
	_, err := store.Update(ctx, l.store, store.Library, store.NewRowKey(versionName), []byte(writeCountColumn), func(old []byte) ([]byte, error) {
		count := rand.Uint32N(1 << 31) // so that two libraries have different versions
		if len(old) == 8 {
			count = binary.BigEndian.Uint32(old)
		}
		return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, count+1), rand.Uint32()), nil
	})
	return err
}

func (l storeLibrary) Version(ctx context.Context) (Version, error) {
	var v Version
	err := l.store.Read(ctx, store.Library, []store.Range{{Row: store.NewRowKey(versionName)}}, func(_ int, column, value []byte) error {
		if len(value) != 8 {
			return coverage.ErrCorrupt
		}
		switch token := binary.BigEndian.Uint64(value); string(column) {
		case importedColumn:
			v.Imported = int64(token)
		case writeCountColumn:
			v.Learned += int64(token >> 32)
		default:
			v.Learned += int64(token)
		}
		return nil
	})
	return v, err
}

func (l storeLibrary) Size(ctx context.Context) (int64, error) {
	return EstimateSize(func(parts int) (n int64, err error) {
		var last []byte
		err = l.store.Scan(ctx, store.Library, store.Split{Count: parts}, func(c store.Cell) error {
			if !bytes.Equal(c.Row, last) && store.GetRowName(c.Row) != versionName {
				n, last = n+1, append(last[:0], c.Row...)
			}
			return nil
		})
		return n, err
	})
}
