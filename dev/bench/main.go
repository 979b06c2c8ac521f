//go:build linux

// Command bench times the spoor binary's features at a small size and at ten times that, and flags superlinear cost. It requires Linux, to
// read the CPU time and memory of a running process.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

// scaleFactor is the ratio of the large size to the small size.
const scaleFactor = 10

type options struct {
	Binary   string        `type:"existingfile" help:"The spoor binary; by default it is built."`
	Store    string        `placeholder:"URL" help:"hbase://ZOOKEEPER:2181/PREFIX or scylla://HOST:9042/PREFIX. Stores with that prefix are made, and dropped. Default: embedded."`
	Library  string        `placeholder:"URL" help:"scylla://HOST:9042/PREFIX, likewise. Default: inside the store."`
	Kafka    string        `placeholder:"HOST:PORT" help:"A broker. Without one, the kafka scenario is left out."`
	Only     []string      `placeholder:"NAME" help:"The scenarios to run: ${scenarios}."`
	Events   int           `default:"40000" help:"Events at the small size."`
	Readings int           `default:"500000" help:"Sensor readings at the small size; 8640000 makes the large one a day of milliseconds."`
	Budget   time.Duration `default:"250ms" help:"How long each kind of request is repeated for."`
	Seed     uint64        `default:"1" help:"Random seed."`
	Scratch  string        `type:"existingdir" help:"The directory for inputs and embedded stores. Default: the temporary directory."`
	JSON     string        `placeholder:"FILE" help:"Also write the rows here, as JSON."`
}

func main() {
	var o options
	parsed := kong.Parse(&o, kong.Vars{"scenarios": fmt.Sprint(listScenarioNames())})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx, os.Stdout, os.Stderr)
	stop()
	parsed.FatalIfErrorf(err)
}

func listScenarioNames() (names []string) {
	for _, sc := range listScenarios() {
		names = append(names, sc.name)
	}
	return names
}

func (o options) selectScenarios() ([]scenario, error) {
	for _, name := range o.Only {
		if !slices.Contains(listScenarioNames(), name) {
			return nil, fmt.Errorf("--only: unknown scenario %q, expected one of %v", name, listScenarioNames())
		}
		if name == "kafka" && o.Kafka == "" {
			return nil, errors.New("the kafka scenario requires --kafka")
		}
	}
	if min(o.Events, o.Readings) < 1000 {
		return nil, fmt.Errorf("--events and --readings must be at least 1000, got %d and %d", o.Events, o.Readings)
	}
	return slices.DeleteFunc(listScenarios(), func(sc scenario) bool {
		return len(o.Only) > 0 && !slices.Contains(o.Only, sc.name) || sc.name == "kafka" && o.Kafka == ""
	}), nil
}

// run continues after a scenario fails, and reports the remaining ones.
func (o options) run(ctx context.Context, out, progress io.Writer) (err error) {
	selected, err := o.selectScenarios()
	if err != nil {
		return err
	}
	if o.Scratch, err = os.MkdirTemp(o.Scratch, "spoor-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(o.Scratch)) }()
	if o.Binary == "" {
		o.Binary = filepath.Join(o.Scratch, "spoor")
		if output, err := exec.CommandContext(ctx, "go", "build", "-o", o.Binary, "spoor/cmd/spoor").CombinedOutput(); err != nil {
			return fmt.Errorf("building spoor: %w: %s", err, output)
		}
	}
	var rows []row
	for _, sc := range selected {
		if ctx.Err() != nil {
			break
		}
		startTime := time.Now()
		small, stepErr := o.runScenario(ctx, sc, 1)
		var large []cost
		if stepErr == nil {
			large, stepErr = o.runScenario(ctx, sc, scaleFactor)
		}
		rows, err = append(rows, compareCosts(sc, small, large)...), errors.Join(err, stepErr)
		fmt.Fprintf(progress, "%s took %.0f s\n", sc.name, time.Since(startTime).Seconds())
	}
	err = errors.Join(err, ctx.Err(), printTable(out, rows))
	if o.JSON != "" {
		text, stepErr := json.MarshalIndent(rows, "", " ")
		err = errors.Join(err, stepErr, os.WriteFile(o.JSON, text, 0o644))
	}
	return err
}

// runScenario returns the cost of each step, up to the first that fails.
func (o options) runScenario(ctx context.Context, sc scenario, scale int) (costs []cost, err error) {
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer receiver.Close()
	s := &environment{options: o, ctx: ctx, env: sc.env, webhookURL: receiver.URL}
	s.Events, s.Readings = o.Events*scale, o.Readings*scale
	if s.directory, err = os.MkdirTemp(o.Scratch, sc.name); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.dropStore(), os.RemoveAll(s.directory)) }()
	if err := errors.Join(sc.data(s), s.newStore()); err != nil {
		return nil, fmt.Errorf("%s: %w", sc.name, err)
	}
	for i, st := range sc.steps {
		s.cost = cost{}
		if err := st.do(s); err != nil {
			return costs, fmt.Errorf("%s at %dx, step %d %s: %w", sc.name, scale, i+1, st.name, err)
		}
		costs = append(costs, s.cost)
	}
	return costs, nil
}
