//go:build unix

package maintain_test

import (
	"bytes"
	"context"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"syscall"
	"testing"
	"time"

	"spoor/app/demo/city"
	"spoor/app/engine"
	"spoor/app/maintain"
	"spoor/enrich"
	"spoor/enrich/importer"
	"spoor/ingest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/pebble"
)

var steadyEventCount = flag.Int("steady-events", 400_000, "number of events in BenchmarkSteadyStream")

func openPebble(b *testing.B, directory string) store.Store {
	s, err := pebble.Open(directory, true)
	testutil.RequireNoError(b, err)
	b.Cleanup(func() { testutil.RequireNoError(b, s.Close()) })
	return s
}

// openEngine returns an engine with the default cache size, and a separate library that has imported libraryFiles.
func openEngine(b *testing.B, directory string, libraryFiles ...[]byte) *engine.Engine {
	dependencies := engine.Dependencies{Store: openPebble(b, directory), Library: enrich.NewStoreLibrary(openPebble(b, b.TempDir())), Exclusive: true, LeaseDuration: time.Hour}
	e, err := engine.New(b.Context(), dependencies, engine.Config{CacheMB: 768}, engine.Write, slog.New(slog.DiscardHandler))
	testutil.RequireNoError(b, err)
	b.Cleanup(func() {
		e.Pipeline.Close(context.Background())
		testutil.RequireNoError(b, e.Audit.Close(context.Background()))
	})
	for _, file := range libraryFiles {
		_, err := importer.Load(b.Context(), e.Library, bytes.NewReader(file))
		testutil.RequireNoError(b, err)
	}
	return e
}

func ingestLines(b *testing.B, e *engine.Engine, lines [][]byte) {
	chunk := ingest.Chunk{Source: "benchmark"}
	for _, line := range lines {
		chunk.Records = append(chunk.Records, ingest.Record{Data: line})
	}
	outcome, err := ingest.SubmitAndWait(b.Context(), e.Pipeline, chunk)
	if err != nil || len(outcome.Rejected) > 0 {
		b.Fatalf("ingesting: %d rejected records, error %v", len(outcome.Rejected), err)
	}
}

// measureCPU returns the process's CPU time during operation, whose profile samples get the label stage.
func measureCPU(b *testing.B, stage string, operation func()) time.Duration {
	readCPU := func() time.Duration {
		var usage syscall.Rusage
		testutil.RequireNoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	start := readCPU()
	pprof.Do(b.Context(), pprof.Labels("stage", stage), func(context.Context) { operation() })
	return readCPU() - start
}

func measureDirectoryBytes(b *testing.B, directory string) (size int64) {
	entries, err := os.ReadDir(directory)
	testutil.RequireNoError(b, err)
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(directory, entry.Name())); err == nil { // Pebble removes files in the background
			size += info.Size()
		}
	}
	return size
}

// BenchmarkSteadyStream measures the worst case for maintenance: each of many devices sends a few events between two runs.
func BenchmarkSteadyStream(b *testing.B) {
	const eventsPerDevice, runCount, batchesPerRun = 20, 16, 5
	options := city.DefaultOptions(*steadyEventCount, 1)
	options.Devices, options.Days = options.Events/eventsPerDevice, 2
	wifi, cells, events := city.New(options).GenerateFiles()
	lines := slices.Collect(bytes.Lines(events))
	for b.Loop() {
		directory := b.TempDir()
		e := openEngine(b, directory, wifi, cells)
		var ingestCPU, maintenanceCPU time.Duration
		runMaintenance := func() {
			_, err := e.Maintainer.Run(b.Context(), maintain.Options{Incremental: true})
			testutil.RequireNoError(b, err)
		}
		for runLines := range slices.Chunk(lines, len(lines)/runCount+1) {
			for batchLines := range slices.Chunk(runLines, len(runLines)/batchesPerRun+1) {
				ingestCPU += measureCPU(b, "ingest", func() { ingestLines(b, e, batchLines) })
			}
			maintenanceCPU += measureCPU(b, "maintenance", runMaintenance)
		}
		maintenanceCPU += measureCPU(b, "maintenance", runMaintenance) // the first idle run
		eventCount := float64(len(lines))
		b.ReportMetric(float64(ingestCPU.Microseconds())/eventCount, "ingest-µs/event")
		b.ReportMetric(float64(maintenanceCPU.Microseconds())/eventCount, "maintenance-µs/event")
		b.ReportMetric(float64(measureDirectoryBytes(b, directory))/eventCount, "bytes/event")
		deferredCPU := measureCPU(b, "deferred", func() {
			_, err := e.Maintainer.Run(b.Context(), maintain.Options{})
			testutil.RequireNoError(b, err)
		})
		b.ReportMetric(float64(deferredCPU.Microseconds())/eventCount, "final-maintain-µs/event")
	}
}
