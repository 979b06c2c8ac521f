package kafka

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"spoor/ingest/kafka/registry"
)

// framedRecord is a record of a chunk that identifies a registry's schema.
type framedRecord struct {
	index  int
	header []byte
}

// findSchemaHeader returns the value of the last registry.HeaderName header, or nil.
func findSchemaHeader(headers []*sarama.RecordHeader) (value []byte) {
	for _, header := range headers {
		if string(header.Key) == registry.HeaderName {
			value = header.Value
		}
	}
	return value
}

// decodeChunks converts the chunks' framed records to JSON. An error that would affect later records too stops the consumer.
func (s *session) decodeChunks(ctx context.Context, chunks []partitionChunk) error {
	tasks, running := errgroup.WithContext(ctx)
	tasks.SetLimit(runtime.GOMAXPROCS(0))
	for _, chunk := range chunks {
		if len(chunk.framed) > 0 {
			tasks.Go(func() error { return s.decodeChunk(running, chunk) })
		}
	}
	err := tasks.Wait()
	if err != nil && ctx.Err() == nil {
		s.feeder.Fail(err)
	}
	return err
}

func (s *session) decodeChunk(ctx context.Context, chunk partitionChunk) error {
	decoder := s.registry.NewDecoder()
	for _, framed := range chunk.framed {
		record := &chunk.records[framed.index]
		decoded, err := decoder.Decode(ctx, framed.header, record.Data)
		// The wrong registry makes every schema unusable, and the store's rejects could not be replayed once that is corrected.
		isUnusable := errors.Is(err, registry.ErrUnusableSchema)
		switch {
		case err == nil:
			record.Data = decoded
		case errors.Is(err, registry.ErrMalformed) || isUnusable && s.options.DeadLetter != "":
			record.ParseError = err.Error()
		case isUnusable:
			return chunk.wrapError(fmt.Errorf("offset %d: %w; check --schema-registry, or set --dead-letter to continue past such records", record.Line, err))
		default:
			return chunk.wrapError(fmt.Errorf("offset %d: %w", record.Line, err))
		}
	}
	return nil
}
