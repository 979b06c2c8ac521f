package export

import (
	"context"
	"io"
	"slices"

	"spoor/app/export/parquetwriter"
	"spoor/internal/wire"
	"spoor/schema"
)

// parquetFile is the part of a Target that all Parquet files share.
type parquetFile struct{ *parquetwriter.File }

func (f parquetFile) finish(context.Context) error { return f.Close() }

type parquetPart struct{ *parquetwriter.RowWriter }

func (p parquetPart) flush(context.Context) error { return p.Flush() }

// Indexes in eventFields. The events' own fields follow them.
const (
	entityColumn = iota
	keyColumn
	timeColumn
	idColumn
	revisionColumn
	latColumn
	lonColumn
	accuracyColumn
	sourceColumn
	placeColumn
	districtColumn
	wifiColumn
	cellColumn
	jsonColumn
	wifiDetailsColumn
	cellDetailsColumn
	otherFieldsColumn
)

var eventFields = []parquetwriter.Field{
	entityColumn:   {Name: "entity", Required: true},
	keyColumn:      {Name: "entity_key", Required: true},
	timeColumn:     {Name: "time", Type: parquetwriter.Timestamp, Required: true},
	idColumn:       {Name: "id", Unique: true},
	revisionColumn: {Name: "revision", Type: parquetwriter.Int64, Required: true},
	latColumn:      {Name: "lat", Type: parquetwriter.Double},
	lonColumn:      {Name: "lon", Type: parquetwriter.Double},
	accuracyColumn: {Name: "accuracy", Type: parquetwriter.Double},
	sourceColumn:   {Name: "position_source"},
	placeColumn:    {Name: "place"},
	districtColumn: {Name: "district"},
	wifiColumn:     newListField("wifi", parquetwriter.String),
	cellColumn:     newListField("cell", parquetwriter.String),
	jsonColumn:     {Name: "json", Required: true, Unique: true},
	wifiDetailsColumn: newListField("wifi_details", parquetwriter.Struct,
		parquetwriter.Field{Name: "bssid", Required: true}, parquetwriter.Field{Name: "ssid"},
		parquetwriter.Field{Name: "connected", Type: parquetwriter.Boolean, Required: true}, rssiField),
	cellDetailsColumn: newListField("cell_details", parquetwriter.Struct, parquetwriter.Field{Name: "radio", Required: true},
		newIntegerField("mcc"), newIntegerField("mnc"), newIntegerField("area"), newIntegerField("cell"), rssiField),
	otherFieldsColumn: {Name: "other_fields"},
}

var rssiField = parquetwriter.Field{Name: "rssi", Type: parquetwriter.Int64, HasFewValues: true}

func newListField(name string, elementType parquetwriter.Type, members ...parquetwriter.Field) parquetwriter.Field {
	element := parquetwriter.Field{Type: elementType, Required: true, Children: members}
	return parquetwriter.Field{Name: name, Type: parquetwriter.List, Required: true, Children: []parquetwriter.Field{element}}
}

func newIntegerField(name string) parquetwriter.Field {
	return parquetwriter.Field{Name: name, Type: parquetwriter.Int64, Required: true}
}

// NewParquetTarget returns a target that writes a row for each event, with a typed column for each field.
func NewParquetTarget(w io.Writer, s *schema.Schema) Target { return &eventFile{output: w, schema: s} }

type eventFile struct {
	parquetFile
	output io.Writer
	schema *schema.Schema
	types  typeInferrer
}

// prepare infers the types, since every row group of a file has the same columns.
func (f *eventFile) prepare(scan func(Target) error) error {
	var inference typeInference
	if err := scan(&inference); err != nil {
		return err
	}
	for _, part := range inference.parts {
		f.types.mergeType(&f.types.root, &part.root)
	}
	f.File = parquetwriter.NewFile(f.output, f.types.root.appendMemberFields(slices.Clone(eventFields)))
	return nil
}

// typeInference is a Target that only collects the types of fields.
type typeInference struct{ parts []*typeInferencePart }

type typeInferencePart struct {
	typeInferrer
	cache fieldCache[valueType]
}

func (t *typeInference) newPartWriter() partWriter {
	t.parts = append(t.parts, new(typeInferencePart))
	return t.parts[len(t.parts)-1]
}

func (*typeInference) finish(context.Context) error    { return nil }
func (*typeInferencePart) flush(context.Context) error { return nil }

func (p *typeInferencePart) addEvents(_ context.Context, _ string, events []*schema.Event) error {
	findType := func(name string) *valueType { return p.ensureMember(&p.root, name) }
	var previous []schema.Field
	for _, e := range events {
		for i := range e.Fields {
			field := &e.Fields[i]
			// Most fields are strings in a shape that repeats, and one string has the type of all.
			if i < len(previous) && field.Value.Kind == schema.String && previous[i].Value.Kind == schema.String && wire.Equal(field.Name, previous[i].Name) {
				continue
			}
			p.addValue(p.cache.lookUp(i, field.Name, findType), &field.Value)
		}
		previous = e.Fields
	}
	return nil
}

type eventPart struct {
	parquetPart
	encoder                     schema.SequenceEncoder
	fields                      fieldWriter
	place, district, wifi, cell schema.Dimension
	values                      []schema.Value
}

func (f *eventFile) newPartWriter() partWriter {
	rows := f.NewRowWriter()
	rows.Columns[wifiDetailsColumn].Children[0].Children[0].ShareDictionary(rows.Columns[wifiColumn].Children[0])
	return &eventPart{
		parquetPart: parquetPart{rows}, encoder: schema.SequenceEncoder{Schema: f.schema},
		fields: newFieldWriter(&f.types.root, rows.Columns[len(eventFields):], rows.Columns[otherFieldsColumn]),
		place:  schema.NewDimension(schema.PlaceName), district: schema.NewDimension(schema.DistrictName),
		wifi: schema.NewDimension(schema.WiFiField), cell: schema.NewDimension(schema.CellField),
	}
}

func (p *eventPart) addEvents(_ context.Context, key string, events []*schema.Event) error {
	columns := p.Columns
	var previous *schema.Event
	for batch := range slices.Chunk(events, parquetwriter.SizeCheckRows) {
		columns[entityColumn].PutRepeatedString(batch[0].Entity, len(batch))
		columns[keyColumn].PutRepeatedString(key, len(batch))
		for _, e := range batch {
			columns[timeColumn].PutInt64(int64(e.Time))
			p.putID(e.ID)
			columns[revisionColumn].PutInt64(e.Revision)
			p.putPosition(e)
			p.putDimension(columns[wifiColumn], &p.wifi, e)
			p.putDimension(columns[cellColumn], &p.cell, e)
			text, changedFields := p.encoder.Encode(e, previous)
			columns[jsonColumn].PutBytes(text)
			p.putStationDetails(e)
			p.fields.putFields(e.Fields, changedFields)
			previous = e
		}
		p.fields.flush()
		if err := p.EndRows(len(batch)); err != nil {
			return err
		}
	}
	return nil
}

func (p *eventPart) putID(id schema.Value) {
	if id.Kind == schema.None {
		p.Columns[idColumn].PutNull()
	} else {
		p.Columns[idColumn].PutString(id.String())
	}
}

// putName writes the text of a station or a place, which is formatted only once in each row group. v may be of kind None.
func putName(column *parquetwriter.Column, v schema.Value) {
	if v.Kind == schema.None {
		column.PutNull()
	} else {
		column.PutKeyed(parquetwriter.Key{Low: uint64(v.Int), High: v.Scale}, v.AppendText)
	}
}

func (p *eventPart) putPosition(e *schema.Event) {
	columns := p.Columns
	if e.Position.Source == schema.NoSource {
		for _, column := range columns[latColumn : districtColumn+1] {
			column.PutNull()
		}
		return
	}
	lat, lon := e.Position.Degrees()
	columns[latColumn].PutDouble(lat)
	columns[lonColumn].PutDouble(lon)
	if e.Position.Accuracy == 0 {
		columns[accuracyColumn].PutNull()
	} else {
		columns[accuracyColumn].PutDouble(e.Position.Radius())
	}
	columns[sourceColumn].PutString(e.Position.Source.String())
	for i, dimension := range [...]*schema.Dimension{&p.place, &p.district} {
		p.values = append(dimension.Append(p.values[:0], e), schema.Value{})
		putName(columns[placeColumn+i], p.values[0])
	}
}

func (p *eventPart) putDimension(list *parquetwriter.Column, dimension *schema.Dimension, e *schema.Event) {
	if p.values = dimension.Append(p.values[:0], e); len(p.values) == 0 {
		list.PutEmpty()
	}
	for i, v := range p.values {
		list.BeginEntry(i)
		putName(list.Children[0], v)
	}
}

func (p *eventPart) putStationDetails(e *schema.Event) {
	list := p.Columns[wifiDetailsColumn]
	if len(e.WiFi) == 0 {
		list.PutEmpty()
	}
	for i := range e.WiFi {
		list.BeginEntry(i)
		station, members := &e.WiFi[i], list.Children[0].Children
		if putName(members[0], station.BSSID.Value()); station.SSID == "" {
			members[1].PutNull()
		} else {
			members[1].PutString(station.SSID)
		}
		members[2].PutBoolean(station.Connected)
		putRSSI(members[3], station.RSSI)
	}
	if list = p.Columns[cellDetailsColumn]; len(e.Cells) == 0 {
		list.PutEmpty()
	}
	for i := range e.Cells {
		list.BeginEntry(i)
		station, members := &e.Cells[i], list.Children[0].Children
		members[0].PutString(station.Radio.String())
		members[1].PutInt64(int64(station.MCC))
		members[2].PutInt64(int64(station.MNC))
		members[3].PutInt64(int64(station.Area))
		members[4].PutInt64(int64(station.Cell))
		putRSSI(members[5], station.RSSI)
	}
}

func putRSSI(column *parquetwriter.Column, rssi int16) {
	if rssi == 0 {
		column.PutNull()
	} else {
		column.PutInt64(int64(rssi))
	}
}
