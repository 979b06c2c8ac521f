package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"spoor/ingest/kafka"
)

// Options configure planning. The struct tags define command-line flags.
type Options struct {
	Streams string        `placeholder:"FILE" help:"Table with the columns name, sources, per_hour and mean_kb. Without it, topics are measured."`
	Topics  []string      `name:"topic" placeholder:"TOPIC" help:"Topics to measure. Default: all."`
	Window  time.Duration `default:"1h" help:"Duration of recent traffic to measure."`
	Brokers int           `placeholder:"N" help:"Number of brokers. Default: the cluster's."`
	Cores   int           `placeholder:"N" help:"Cores of a consumer machine. Default: this machine's."`
	Apply   bool          `help:"Create topics and add partitions as planned. None is ever removed."`
	Watch   bool          `help:"Replan periodically, and print each plan that differs from the last."`
	Every   time.Duration `default:"1m" help:"Interval between plans with --watch."`

	Cluster kafka.Cluster `embed:""`
}

// maxCount is the upper limit of Brokers and Cores.
const maxCount = 100_000

func (o Options) validate() error {
	hasCluster := len(o.Cluster.Brokers) > 0
	switch {
	case o.Streams == "" && !hasCluster:
		return errors.New("--streams FILE or --kafka HOST:PORT is required")
	case o.Streams != "" && len(o.Topics) > 0:
		return errors.New("--topic and --streams are mutually exclusive")
	case o.Brokers == 0 && !hasCluster:
		return errors.New("--brokers N or --kafka HOST:PORT is required")
	case o.Brokers < 0 || o.Cores < 0 || o.Brokers > maxCount || o.Cores > maxCount:
		return fmt.Errorf("--brokers and --cores must be from 1 to 100,000, got %d and %d", o.Brokers, o.Cores)
	case o.Apply && !hasCluster:
		return errors.New("--apply requires --kafka HOST:PORT")
	case o.Apply && o.Streams == "" && len(o.Topics) == 0:
		return errors.New("--apply cannot be undone, so it requires --topic or --streams")
	case o.Streams == "" && o.Window <= 0, o.Watch && o.Every <= 0:
		return fmt.Errorf("--window and --every must be positive, got %v and %v", o.Window, o.Every)
	}
	return nil
}

// Run computes a plan, applies it if Apply is set, and calls report. With Watch it repeats until ctx is done and reports each changed plan;
// planning errors after the first plan are only logged.
func Run(ctx context.Context, options Options, log *slog.Logger, report func(Plan) error) error {
	if err := options.validate(); err != nil {
		return err
	}
	var last *Plan
	for {
		p, err := planOnce(ctx, options)
		switch {
		case err != nil && last == nil:
			return err
		case err != nil && ctx.Err() == nil:
			log.Warn("planning failed; retrying at the next interval", "error", err)
		case err == nil && (last == nil || !slices.EqualFunc(last.Streams, p.Streams, isUnchanged)):
			if err := report(p); err != nil || !options.Watch {
				return err
			}
			last = &p
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(options.Every):
		}
	}
}

func isUnchanged(previous, current Stream) bool {
	return previous.Name == current.Name && previous.Partitions == current.Partitions && previous.Threads == current.Threads && current.Applied == ""
}

func planOnce(ctx context.Context, options Options) (p Plan, err error) {
	var streams []Stream
	if options.Streams != "" {
		if streams, err = readStreamsFile(options.Streams); err != nil {
			return p, err
		}
	}
	options.Cores = cmp.Or(options.Cores, runtime.NumCPU())
	if len(options.Cluster.Brokers) == 0 {
		return computePlan(streams, options.Brokers, options.Cores), nil
	}
	return planForCluster(ctx, options, streams)
}
