//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/IBM/sarama"
)

// step is one row of the report, or setup if name is empty. It records its cost in the environment.
type step struct {
	name, unit string
	grows      bool // whether the work for one unit scales with the size
	do         func(*environment) error
}

func (st step) withGrowingUnit() step { st.grows = true; return st }

func newSetupStep(st step) step { return step{do: st.do} }

// newLineCountStep runs a command whose units are the lines of files, a space-separated list.
func newLineCountStep(name, unit, files string, args ...string) step {
	return step{name: name, unit: unit, do: func(s *environment) error {
		_, err := s.runCommand(args...)
		for file := range strings.FieldsSeq(files) {
			err = errors.Join(err, forEachLine(s.path(file), func([]byte) { s.cost.Units++ }))
		}
		return err
	}}
}

// newEventJobStep runs a command whose units are all the events.
func newEventJobStep(name string, args ...string) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		s.cost.Units = s.records
		_, err := s.runCommand(args...)
		return err
	}}
}

// newSingleRunStep runs a command whose work is the same at both sizes.
func newSingleRunStep(name string, args ...string) step {
	return step{name: name, unit: "run", do: func(s *environment) error {
		s.cost.Units = 1
		filled := make([]string, len(args))
		for i, arg := range args {
			filled[i] = s.samples[0].Replace(arg)
		}
		_, err := s.runCommand(filled...)
		return err
	}}
}

// newIngestStep runs a command that must accept all the events.
func newIngestStep(name string, args ...string) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		out, err := s.runCommand(args...)
		if err != nil {
			return err
		}
		var summary struct{ Accepted int }
		if err := json.Unmarshal(out, &summary); err != nil || summary.Accepted != s.records {
			return fmt.Errorf("%d events were sent, but the summary is %s", s.records, out)
		}
		s.cost.Units = s.records
		return nil
	}}
}

// newStoreSizeStep measures an embedded store's files.
func newStoreSizeStep(name string) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		if s.Store != "" {
			return nil
		}
		s.cost.Units = s.records
		return filepath.WalkDir(s.path(s.store), func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			if err == nil {
				s.cost.Bytes += info.Size()
			}
			return err
		})
	}}
}

func newServeStep(name string) step {
	return step{name: name, unit: "run", do: func(s *environment) error {
		s.cost.Units = 1
		return s.startServer()
	}}
}

// newIncrementalMaintenanceStep ingests the events in runCount parts, and measures only the maintenance after each.
func newIncrementalMaintenanceStep(name string, runCount int) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		parts, err := s.readChunks("events.jsonl", (s.records+runCount-1)/runCount)
		if err != nil {
			return err
		}
		s.cost.Units = s.records
		for _, part := range parts {
			if err := os.WriteFile(s.path("part.jsonl"), part, 0o644); err != nil {
				return err
			}
			before := s.cost
			if _, err := s.runCommand("ingest", "part.jsonl"); err != nil {
				return err
			}
			s.cost = before
			if _, err := s.runCommand("maintain"); err != nil {
				return err
			}
		}
		return nil
	}}
}

// newConsumeStep fills a new topic, and measures only consuming it.
func newConsumeStep(name string, partitions int) step {
	return step{name: name, unit: "event", do: func(s *environment) (err error) {
		admin, err := sarama.NewClusterAdmin([]string{s.Kafka}, sarama.NewConfig())
		if err != nil {
			return err
		}
		topic := fmt.Sprintf("spoor-bench-%x", rand.Uint64())
		defer func() {
			err = errors.Join(err, admin.DeleteConsumerGroup(topic), admin.DeleteTopic(topic), admin.Close())
		}()
		if _, err := s.runCommand("produce", "events.jsonl", "--kafka", s.Kafka, "--topic", topic, "--partitions", fmt.Sprint(partitions)); err != nil {
			return err
		}
		s.cost = cost{}
		return newIngestStep(name, "consume", "--kafka", s.Kafka, "--topic", topic, "--group", topic, "--until-idle").do(s)
	}}
}

// readChunks splits a file into chunks with the given number of lines.
func (en *environment) readChunks(file string, lines int) (chunks [][]byte, err error) {
	text, err := os.ReadFile(en.path(file))
	start, end, n := 0, 0, 0
	for line := range bytes.Lines(text) {
		if end, n = end+len(line), n+1; n%lines == 0 || end == len(text) {
			chunks, start = append(chunks, text[start:end]), end
		}
	}
	return chunks, err
}

// listMembers writes all device ids to members.csv, and ten of them to few.csv.
func listMembers(s *environment) error {
	if _, err := s.runCommand("export", "members", "true", "-o", "members.csv"); err != nil {
		return err
	}
	return os.WriteFile(s.path("few.csv"), []byte(strings.Join(s.devices[:min(10, len(s.devices))], "\n")+"\n"), 0o644)
}
