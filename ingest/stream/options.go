// Package stream is the broker-independent part of log consumers: options, counts, and committing an offset only after all earlier records
// are durable.
package stream

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"spoor/ingest"
)

// Options configure a consumer. The struct tags define command-line flags.
type Options struct {
	Topics     []string `name:"topic" placeholder:"TOPIC" help:"Topics to consume."`
	Group      string   `default:"spoor" help:"Consumer group. Its members share the partitions."`
	Start      Start    `default:"oldest" placeholder:"oldest|newest|TIME" help:"Where a group with no committed offset starts: oldest, newest, a date or an RFC 3339 time."`
	UntilIdle  bool     `help:"Exit once all records that existed at startup are stored and committed."`
	DeadLetter string   `placeholder:"TOPIC" help:"Send rejected records to this topic, instead of keeping them in the store."`

	// DryRun reads without joining Group, moving its offsets or sending dead letters.
	DryRun bool `kong:"-"`
	// Mapping, if set, names the schema's mapping for a topic's records.
	Mapping func(topic string) string `kong:"-"`
	// Lag, if set, is called every few seconds with each assigned partition's count of non-durable records, and with 0 when it is released.
	Lag func(topic, partition string, records int64) `kong:"-"`
}

// CheckValues returns an error for missing or conflicting options.
func (o Options) CheckValues() error {
	if len(o.Topics) == 0 {
		return errors.New("--topic is required")
	}
	if o.Group == "" {
		return errors.New("--group must not be empty")
	}
	if slices.Contains(o.Topics, o.DeadLetter) {
		return fmt.Errorf("topic %q cannot be both --topic and --dead-letter: rejected records would be consumed in an endless loop", o.DeadLetter)
	}
	return nil
}

// Start is the initial offset of a new consumer group. The zero value is the oldest record.
type Start struct {
	Newest bool
	Time   time.Time // a broker timestamp, not an event time
}

// UnmarshalText reads oldest, newest, a date (in UTC) or an RFC 3339 time.
func (s *Start) UnmarshalText(text []byte) error {
	value := string(text)
	if value == "oldest" || value == "newest" {
		*s = Start{Newest: value == "newest"}
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, value); err == nil && t.Unix() >= 0 {
			*s = Start{Time: t}
			return nil
		}
	}
	return fmt.Errorf("%q is not oldest, newest, a date such as 2026-03-01 or a time such as 2026-03-01T06:00:00Z", value)
}

// Summary counts the records that a consumer read.
type Summary = ingest.Summary
