package export

import (
	"context"
	"encoding/hex"
	"io"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/app/export/parquetwriter"
	"spoor/bitmap/dictionary"
	"spoor/internal/table"
	"spoor/store"
)

// Members is one shard of the entities that match a condition.
type Members struct {
	engine *engine.Engine
	set    *roaring.Bitmap
}

// SelectMembers returns the entities in split that match where. Ordinal ranges are assigned round-robin, so an entity's shard does not
// depend on when each shard runs.
func SelectMembers(ctx context.Context, e *engine.Engine, where string, split store.Split) (Members, error) {
	const ordinalsPerRange = 1 << 12
	all, err := e.Querier.SelectMembers(ctx, where)
	if err != nil || split.Count == 1 || all.IsEmpty() {
		return Members{e, all}, err
	}
	shardOrdinals := roaring.New()
	for start := uint64(split.Index) * ordinalsPerRange; start <= uint64(all.Maximum()); start += uint64(split.Count) * ordinalsPerRange {
		shardOrdinals.AddRange(start, start+ordinalsPerRange)
	}
	return Members{e, roaring.And(all, shardOrdinals)}, nil
}

// Count returns the number of members.
func (m Members) Count() uint64 { return m.set.GetCardinality() }

func (m Members) forEachMember(ctx context.Context, visit func(o dictionary.Ordinal, id string) error) error {
	return m.engine.Index.Dictionary.EachID(ctx, m.set, func(ordinals []dictionary.Ordinal, ids []string) error {
		for i, o := range ordinals {
			if err := visit(o, ids[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (m Members) formatKey(id string) string {
	key := m.engine.Journal.LastState().ComputeKey(id)
	return hex.EncodeToString(key[:])
}

// WriteIDs writes a header and the members' ids to rows, and flushes it.
func (m Members) WriteIDs(ctx context.Context, rows *table.Writer) error {
	return bulkload.WriteIDs(ctx, rows, m.engine.Index.Dictionary, m.set, m.engine.Schema().Entity)
}

// WriteDictionary writes each member's id, ordinal and key to rows, and flushes it.
func (m Members) WriteDictionary(ctx context.Context, rows *table.Writer) error {
	if err := rows.Write("entity", "ordinal", "entity_key"); err != nil {
		return err
	}
	err := m.forEachMember(ctx, func(o dictionary.Ordinal, id string) error {
		return rows.Write(id, strconv.FormatUint(uint64(o), 10), m.formatKey(id))
	})
	if err != nil {
		return err
	}
	return rows.Flush()
}

var dictionaryFields = []parquetwriter.Field{
	{Name: "entity", Required: true, Unique: true}, newIntegerField("ordinal"), {Name: "entity_key", Required: true, Unique: true},
}

// WriteParquetDictionary is WriteDictionary as Parquet.
func (m Members) WriteParquetDictionary(ctx context.Context, w io.Writer) error {
	file := parquetwriter.NewFile(w, dictionaryFields)
	rows := file.NewRowWriter()
	err := m.forEachMember(ctx, func(o dictionary.Ordinal, id string) error {
		rows.Columns[0].PutString(id)
		rows.Columns[1].PutInt64(int64(o))
		rows.Columns[2].PutString(m.formatKey(id))
		return rows.EndRows(1)
	})
	if err == nil {
		err = rows.Flush()
	}
	if err != nil {
		return err
	}
	return file.Close()
}
