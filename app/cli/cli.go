// Package cli is the spoor command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"spoor/app/engine"
	"spoor/query"
)

// commands is the root of the command tree. Each command has a Run(*session) method.
type commands struct {
	engine.Config
	JSON       bool   `help:"Print JSON instead of tables."`
	ConfigFile string `name:"config" placeholder:"FILE" help:"YAML file of flag values. Environment variables and the command line override it."`
	logFlags

	Demo  demoCommand  `cmd:"" group:"Server" help:"Generate synthetic events for a city, and serve them."`
	Serve serveCommand `cmd:"" group:"Server" help:"Serve the API and the console."`

	Ingest   ingestCommand   `cmd:"" group:"Ingestion" help:"Store events from files or standard input."`
	Consume  consumeCommand  `cmd:"" group:"Ingestion" help:"Store events from Kafka or RocketMQ, as a member of a consumer group."`
	Produce  produceCommand  `cmd:"" group:"Ingestion" help:"Send events from files to a Kafka topic."`
	Rejects  rejectsCommand  `cmd:"" group:"Ingestion" help:"List and replay rejected records."`
	Label    labelCommand    `cmd:"" group:"Ingestion" help:"Define, list and delete labels."`
	Traits   traitsCommand   `cmd:"" group:"Ingestion" help:"Load, list and delete traits: attributes that have no time."`
	Geofence geofenceCommand `cmd:"" group:"Ingestion" help:"Load, list and delete geofences."`
	Library  libraryCommand  `cmd:"" group:"Ingestion" help:"Manage the location library."`

	Profile   profileCommand   `cmd:"" group:"Query" help:"Summarize an entity."`
	Timeline  timelineCommand  `cmd:"" group:"Query" help:"List an entity's events."`
	Visits    visitsCommand    `cmd:"" group:"Query" help:"List the periods in which an entity remained at one location."`
	Segment   segmentCommand   `cmd:"" group:"Query" help:"Count the entities that match a condition."`
	Aggregate aggregateCommand `cmd:"" group:"Query" help:"Count and sum many entities' events by group."`
	Funnel    funnelCommand    `cmd:"" group:"Query" help:"Count the entities that reach each step of a sequence of events."`
	Features  featuresCommand  `cmd:"" group:"Query" help:"Add point-in-time features to a table of (entity, time) rows."`
	Rule      ruleCommand      `cmd:"" group:"Query" help:"Publish, test and run rules."`
	Runs      runsCommand      `cmd:"" group:"Query" help:"Start, list, follow and cancel background runs."`
	Alerts    alertsCommand    `cmd:"" group:"Query" help:"List the alerts that rules have raised."`
	Export    exportCommand    `cmd:"" group:"Query" help:"Write events, series, members or the dictionary for other programs."`

	Maintain maintainCommand `cmd:"" group:"Maintenance" help:"Run maintenance now: learn stations, locate events, compact, repair, expire and purge."`
	Bitmap   bitmapCommand   `cmd:"" group:"Maintenance" help:"Run batch jobs that bulk load bitmaps."`
	Erase    eraseCommand    `cmd:"" group:"Maintenance" help:"Permanently delete entities."`
	Verify   verifyCommand   `cmd:"" group:"Maintenance" help:"Verify every posting and bitmap against the events."`
	Backup   backupCommand   `cmd:"" group:"Maintenance" help:"Write an online backup of the store to one file."`
	Restore  restoreCommand  `cmd:"" group:"Maintenance" help:"Restore a backup into a new store of any backend."`

	Key   keyCommand   `cmd:"" group:"Access control" help:"Create, list and revoke API keys."`
	Audit auditCommand `cmd:"" group:"Access control" help:"List audit records of reads, exports, erasures and changes, newest first."`

	Init       initCommand       `cmd:"" group:"Setup" help:"Create a store and its library, or print their table definitions."`
	Schema     schemaCommand     `cmd:"" group:"Setup" help:"Show and change the store's schema."`
	Doctor     doctorCommand     `cmd:"" group:"Setup" help:"Check servers, tables and settings, and suggest fixes."`
	Plan       planCommand       `cmd:"" group:"Setup" help:"Plan Kafka partitions from the topics' traffic."`
	Inspect    inspectCommand    `cmd:"" group:"Setup" help:"Decode an entity's stored blocks."`
	Completion completionCommand `cmd:"" group:"Setup" help:"Print a shell completion script."`
	Version    versionCommand    `cmd:"" group:"Setup" help:"Print the version."`
}

// session is a command's execution context: configuration, standard streams and logger.
type session struct {
	ctx      context.Context
	command  string // the command path, without arguments
	config   engine.Config
	json     bool
	in       io.Reader
	out, err io.Writer
	log      *slog.Logger

	pipes         *pipeSet
	spooledInputs map[string]io.Reader // the spooled copy of each input, keyed by path
}

// errReported sets exit code 1 for a command that has already printed its error.
var errReported = errors.New("the command failed and has already printed its error")

// exitSignal is the panic value that carries the parser's exit code after it prints help.
type exitSignal int

func getParserOptions() []kong.Option {
	return []kong.Option{
		kong.Name("spoor"), kong.Description("A real-time entity profile store."), kong.DefaultEnvars("SPOOR"), kong.Resolvers(new(configFile)),
		kong.WithHyphenPrefixedParameters(true), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	}
}

// Run executes one command line, and returns its exit code: 1 for a failure, 2 for a usage error.
func Run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) (code int) {
	defer func() {
		if r := recover(); r != nil {
			exitCode, ok := r.(exitSignal)
			if !ok {
				panic(r)
			}
			code = int(exitCode)
		}
	}()
	var c commands
	parser := kong.Must(&c, append(getParserOptions(), kong.Writers(out, errOut), kong.Exit(func(code int) { panic(exitSignal(code)) }))...)
	kongplete.Complete(parser) // Complete exits the process if COMP_LINE is set
	if len(args) == 0 {
		args = []string{"--help"}
	} else if args[0] == "--version" { // --version is not a flag, since SPOOR_VERSION would then set it
		args = append([]string{"version"}, args[1:]...)
	}
	parsed, err := parser.Parse(escapeMinusArguments(parser.Model, args))
	if configErr, ok := errors.AsType[configError](err); ok {
		err = configErr
	}
	if err != nil {
		fmt.Fprintf(errOut, "spoor: %v; see --help\n", err)
		return 2
	}
	c.Locks = new(engine.LockMonitor)
	s := &session{ctx: ctx, config: c.Config, json: c.JSON, in: newCancellableReader(ctx, in), command: parsed.Selected().Path(),
		pipes: &pipeSet{hasWaiter: c.Locks.HasWaiter}}
	s.out, s.err = s.pipes.wrapStream(out), s.pipes.wrapStream(errOut)
	s.log = c.newLogger(s.err)
	err = parsed.Run(s)
	if closeErr := s.pipes.Close(); closeErr != nil && (err == nil || errors.Is(err, errReported)) {
		err = closeErr
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintf(errOut, "spoor: %v\n", err)
		diagnostic, _ := errors.AsType[*query.Diagnostic](err)
		printDiagnostic(errOut, diagnostic)
	}
	return 1
}

// drainTimeout bounds how long shutdown waits for accepted events to be stored.
const drainTimeout = 20 * time.Second

// withEngine opens the engine, calls callback, and closes the engine.
func (s *session) withEngine(access engine.AccessMode, callback func(*engine.Engine) error) error {
	s.config.AuditRecord = s.newAuditRecord("")
	e, err := engine.Open(s.ctx, s.config, access, s.log)
	if err != nil {
		return err
	}
	outer := s.ctx
	inner, cancelInner := e.WithLifetime(outer)
	defer cancelInner()
	s.ctx = inner
	err = callback(e)
	if s.ctx = outer; inner.Err() != nil && outer.Err() == nil {
		err = context.Cause(inner)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), drainTimeout)
	defer cancel()
	if closeErr := e.Close(ctx); closeErr != nil && (err == nil || errors.Is(err, errReported)) {
		return closeErr
	}
	return err
}
