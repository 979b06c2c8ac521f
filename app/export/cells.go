package export

import (
	"context"
	"io"
	"sync"

	"spoor/app/engine"
	"spoor/app/export/parquetwriter"
	"spoor/internal/wire"
	"spoor/query/aggregate"
	"spoor/schema"
)

// cellCounter converts events to (entity, dimension, value, time) cells with counts.
type cellCounter struct {
	builtIn []schema.Dimension
	values  []schema.Value
	// A cell's key is its dimension and its value's text, so 12 and "12" are the same cell. keys holds those of the current millisecond.
	keys    []byte
	counter aggregate.ValueCounter
}

func newCellCounter() cellCounter {
	c := cellCounter{counter: aggregate.ValueCounter{BorrowsText: true}}
	for _, name := range schema.BuiltInDimensions() {
		c.builtIn = append(c.builtIn, schema.NewDimension(name))
	}
	return c
}

// forEachCell visits each value of each millisecond once, with the number of events that carry it.
func (c *cellCounter) forEachCell(events []*schema.Event, visit func(e *schema.Event, dimension, value string, count int64) error) error {
	var eventNumber int64
	count := func(dimension string, v schema.Value) {
		start, cellCount := len(c.keys), len(c.counter.Counts)
		c.keys = v.AppendText(wire.AppendBytes(c.keys, dimension))
		key := schema.Text(wire.UnsafeString(c.keys[start:]))
		if index, _ := c.counter.CountOnce(&key, 0, eventNumber); index < cellCount {
			c.keys = c.keys[:start]
		}
	}
	for i, e := range events {
		eventNumber++
		for j := range e.Fields {
			e.Fields[j].Flatten(count)
		}
		for j := range c.builtIn {
			c.values = c.builtIn[j].Append(c.values[:0], e)
			for _, v := range c.values {
				count(c.builtIn[j].Name, v)
			}
		}
		if i+1 < len(events) && events[i+1].Time == e.Time {
			continue
		}
		for j := range c.counter.Counts {
			cell := &c.counter.Counts[j]
			key := wire.NewReader(wire.UnsafeBytes(cell.Value.Text))
			if err := visit(e, wire.UnsafeString(key.ReadBytes()), wire.UnsafeString(key.ReadRemaining()), cell.Count); err != nil {
				return err
			}
		}
		c.counter.Reset()
		c.keys = c.keys[:0]
	}
	return nil
}

var cellFields = []parquetwriter.Field{
	eventFields[entityColumn], {Name: "dimension", Required: true}, {Name: "value", Required: true},
	eventFields[timeColumn], newIntegerField("count"), eventFields[keyColumn],
}

// NewParquetCellTarget returns a target that writes a row for each entity, dimension, value and time.
func NewParquetCellTarget(w io.Writer) Target {
	return cellFile{parquetFile{parquetwriter.NewFile(w, cellFields)}}
}

type cellFile struct{ parquetFile }

type cellFilePart struct {
	parquetPart
	counter cellCounter
}

func (f cellFile) newPartWriter() partWriter {
	return &cellFilePart{parquetPart{f.NewRowWriter()}, newCellCounter()}
}

func (p *cellFilePart) addEvents(_ context.Context, key string, events []*schema.Event) error {
	return p.counter.forEachCell(events, func(e *schema.Event, dimension, value string, count int64) error {
		p.Columns[0].PutString(e.Entity)
		p.Columns[1].PutString(dimension)
		p.Columns[2].PutString(value)
		p.Columns[3].PutInt64(int64(e.Time))
		p.Columns[4].PutInt64(count)
		p.Columns[5].PutString(key)
		return p.EndRows(1)
	})
}

// NewCellTableTarget returns a target that writes cells to the versioned table t.
func NewCellTableTarget(t engine.CellTable) Target { return &cellTable{table: t} }

type cellTable struct {
	mu    sync.Mutex
	table engine.CellTable
}

type cellTablePart struct {
	*cellTable
	counter cellCounter
}

func (t *cellTable) newPartWriter() partWriter        { return &cellTablePart{t, newCellCounter()} }
func (t *cellTable) finish(ctx context.Context) error { return t.table.Flush(ctx) }
func (*cellTablePart) flush(context.Context) error    { return nil }

func (p *cellTablePart) addEvents(ctx context.Context, _ string, events []*schema.Event) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counter.forEachCell(events, func(e *schema.Event, dimension, value string, count int64) error {
		return p.table.Add(ctx, e.Entity, dimension, value, int64(e.Time), count)
	})
}
