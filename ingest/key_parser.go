package ingest

import (
	"strings"

	"spoor/schema"
)

// KeyParser reads an entity id and a time as the pipeline does, except that the time may be expired or in the future. It is not safe for
// concurrent use.
type KeyParser struct {
	schema         schema.Schema
	transformer    *Transformer
	decoder        schema.Decoder
	record, mapped []byte
}

// NewKeyParser returns a parser that applies options.DateOrder.
func NewKeyParser(s *schema.Schema, options RecordOptions) (p *KeyParser, err error) {
	p = &KeyParser{schema: *s}
	p.schema.Retention = 0
	p.transformer, err = NewTransformer(s, "", options)
	return p, err
}

// Parse returns the normalised id and the time. date completes a time of day, and may be of kind None.
func (p *KeyParser) Parse(entity, eventTime, date schema.Value) (id string, t schema.Time, err error) {
	const latestTime = schema.MaxTime / 2
	if p.transformer == nil && entity.Kind == schema.String { // the common case needs no JSON
		id, idErr := schema.NormalizeID(entity.Text)
		if t, err := p.schema.ParseTime(eventTime); idErr == nil && err == nil && schema.IsValidEventTime(t, latestTime) {
			return id, t, nil
		}
	}
	p.record = append(p.record[:0], '{')
	for _, f := range [...]schema.Field{{Name: "date", Value: date}, {Name: p.schema.Entity, Value: entity}, {Name: p.schema.Time, Value: eventTime}} {
		if f.Value.Kind != schema.None {
			p.record = append(f.Value.AppendJSON(append(schema.AppendString(p.record, f.Name), ':')), ',')
		}
	}
	p.record = append(p.record[:max(len(p.record)-1, 1)], '}')
	record := p.record
	if p.transformer != nil {
		if p.mapped, err = p.transformer.Apply(p.mapped[:0], record, func([]byte) {}); err != nil {
			return "", 0, err
		}
		record = p.mapped
	}
	var e schema.Event
	p.decoder.Reset(&p.schema, latestTime)
	if err := p.decoder.Decode(record, &e); err != nil {
		return "", 0, err
	}
	return strings.Clone(e.Entity), e.Time, nil
}
