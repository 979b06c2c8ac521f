package kafka

import (
	"bytes"
	"context"
	"strings"

	"github.com/go-faster/jx"

	"spoor/ingest"
	"spoor/ingest/stream"
	"spoor/schema"
)

// Submit applies chunk.Options and sends the records keyed by KeyField, retrying during outages. It rejects only unparsable and oversize
// records; schema validation is left to the consumer.
func (p *Producer) Submit(ctx context.Context, chunk ingest.Chunk, done func(ingest.Outcome, error)) error {
	transformer, err := ingest.NewTransformer(p.options.Schema, "", chunk.Options)
	if err != nil {
		return err
	}
	var outcome ingest.Outcome
	reject := func(record ingest.Record, reason string) {
		outcome.Rejected = append(outcome.Rejected, ingest.Rejection{Line: record.Line, Reason: reason, Data: bytes.Clone(record.Data)})
	}
	messages := make([]Message, 0, len(chunk.Records))
	sent := make([]ingest.Record, 0, len(chunk.Records))
	var decoder jx.Decoder
	for _, record := range chunk.Records {
		if record.Data = record.ToJSON(ingest.MaxRecordBytes); record.Row.Table != nil && len(record.Data) > ingest.MaxRecordBytes {
			record.ParseError = schema.ErrEventTooLarge.Error()
		}
		if record.ParseError != "" {
			reject(record, record.ParseError)
			continue
		}
		value := record.Data
		if transformer != nil {
			if value, err = transformer.Apply(nil, value, func([]byte) {}); err != nil {
				reject(record, err.Error())
				continue
			}
		}
		decoder.ResetBytes(value)
		messages = append(messages, Message{Key: extractKey(&decoder, p.options.KeyField), Value: value})
		sent = append(sent, record)
	}
	var tooLarge []int
	err = stream.Retry(ctx, p.log, "producing to Kafka", func() (err error) {
		tooLarge, err = p.Send(ctx, messages)
		return err
	})
	if err != nil {
		return err
	}
	for _, i := range tooLarge {
		reject(sent[i], "the record exceeds the topic's message size limit")
	}
	outcome.Accepted = len(messages) - len(tooLarge)
	if chunk.Release != nil {
		chunk.Release()
	}
	done(outcome, nil)
	return nil
}

// extractKey returns the string or number at a dotted path of the next object, or nil.
func extractKey(decoder *jx.Decoder, path string) []byte {
	fields, err := decoder.ObjIter()
	if err != nil {
		return nil
	}
	parent, childPath, nested := strings.Cut(path, ".")
	for fields.Next() {
		switch name, kind := fields.Key(), decoder.Next(); {
		case string(name) == path && kind == jx.String:
			key, _ := decoder.StrAppend(nil) // a malformed record gets no key
			return key
		case string(name) == path && kind == jx.Number:
			key, _ := decoder.NumAppend(nil)
			return key
		case nested && string(name) == parent && kind == jx.Object:
			return extractKey(decoder, childPath)
		case decoder.Skip() != nil:
			return nil
		}
	}
	return nil
}
