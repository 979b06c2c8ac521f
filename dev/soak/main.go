// Command soak starts a server under concurrent load: full-rate ingest, queries, maintenance, faulty clients, and one entity with half the
// traffic. It fails unless memory and goroutine counts stabilize, latency stays bounded and verify passes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type options struct {
	Spoor    string        `arg:"" type:"existingfile" help:"The spoor binary."`
	Duration time.Duration `default:"10m" help:"How long the load lasts."`
	MemoryMB int           `name:"memory-mb" default:"2048" help:"The limit on resident memory. GOMEMLIMIT is 80% of it, as under a cgroup."`
	Clients  int           `default:"64" help:"Query clients."`
	Devices  int           `default:"100000" help:"Entities, besides the hot one."`
}

func main() {
	var o options
	parsed := kong.Parse(&o, kong.Description("Soak a server of its own, on loopback, with a store in the temporary directory."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	parsed.FatalIfErrorf(o.run(ctx))
}

func (o *options) run(ctx context.Context) error {
	if o.Duration < 10*time.Second || o.Clients < 1 || o.Devices < 1 {
		return fmt.Errorf("--duration must be at least 10s, and --clients and --devices at least 1, got %v, %d and %d", o.Duration, o.Clients, o.Devices)
	}
	directory, err := os.MkdirTemp("", "spoor-soak-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory) //nolint:errcheck // best-effort cleanup of a temporary directory
	s := &server{options: o, directory: directory}
	l, err := newLoadGenerator(ctx, s)
	if err != nil {
		return err
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	v := new(checkReport)
	err = errors.Join(o.runSoak(ctx, l, v), s.stop())
	if err != nil {
		return err
	}
	v.check(s.newCommand(ctx, "verify").Run() == nil, "verify")
	if v.failed {
		return errors.New("the soak test failed at least one check")
	}
	return nil
}

func (o *options) runSoak(ctx context.Context, l *loadGenerator, v *checkReport) error {
	loaded, stop := context.WithTimeout(ctx, o.Duration)
	defer stop()
	var all sync.WaitGroup
	var busy []time.Duration
	for range 2 { // one body is in transit while the other is stored
		all.Go(func() { l.postEvents(loaded) })
	}
	for range 16 {
		all.Go(func() { l.runFaultyClient(loaded) })
	}
	all.Go(func() { busy = l.runQueryClients(loaded) })
	samples, err := l.collectSamples(loaded)
	stop()
	if all.Wait(); err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}

	// The baseline uses the same clients and data, with no other load.
	if err := l.newCommand(ctx, "maintain").Run(); err != nil {
		return fmt.Errorf("final maintenance run: %w", err)
	}
	idleCtx, stop := context.WithTimeout(ctx, min(o.Duration/8, 15*time.Second))
	defer stop()
	idle := l.runQueryClients(idleCtx)
	after, err := l.readSample(ctx)
	if err != nil || len(busy) == 0 || len(idle) == 0 {
		return errors.Join(err, fmt.Errorf("expected completed queries in both phases, got %d under load and %d when idle", len(busy), len(idle)))
	}

	seconds, last := o.Duration.Seconds(), samples[len(samples)-1]
	fmt.Printf("%.0f events and %.0f queries a second; %d requests got Retry-After\n", last.stored/seconds, float64(len(busy))/seconds, l.throttledCount.Load())
	v.check(l.failures.Load() == 0, "%d requests failed", l.failures.Load())
	v.check(last.maintenanceRuns > 0, "%.0f maintenance runs started under load", last.maintenanceRuns)
	v.check(l.acceptedCount.Load() > 0 && after.stored >= float64(l.acceptedCount.Load()), "%d events were acknowledged, and %.0f counted as stored", l.acceptedCount.Load(), after.stored)
	v.check(computeP99(busy) <= 10*computeP99(idle), "query p99 was %s, and %s when idle", computeP99(busy), computeP99(idle))
	megabytes := func(s sample) float64 { return s.resident / (1 << 20) }
	peak := max(findMax(samples, megabytes), l.readPeakMB())
	v.check(peak <= float64(o.MemoryMB), "resident memory peaked at %.0f MB", peak)
	v.checkStable("resident MB", samples, megabytes)
	v.checkStable("goroutines", samples, func(s sample) float64 { return s.goroutines })
	return nil
}

type checkReport struct{ failed bool }

func (r *checkReport) check(passed bool, format string, args ...any) {
	status := "ok  "
	if !passed {
		status, r.failed = "FAIL", true
	}
	fmt.Println(status, fmt.Sprintf(format, args...))
}

// checkStable requires the last quarter's maximum to be at most 1.2 times the earlier maximum.
func (r *checkReport) checkStable(metricName string, samples []sample, getValue func(sample) float64) {
	cut := len(samples) * 3 / 4
	before, late := findMax(samples[:cut], getValue), findMax(samples[cut:], getValue)
	r.check(late <= 1.2*before, "%s: at most %.0f in the first three quarters, and %.0f in the last", metricName, before, late)
}

func findMax(samples []sample, getValue func(sample) float64) (maxValue float64) {
	for _, s := range samples {
		maxValue = max(maxValue, getValue(s))
	}
	return maxValue
}

func computeP99(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)*99/100].Round(10 * time.Microsecond)
}
