package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"spoor/app/engine"
	"spoor/ingest"
	"spoor/ingest/file"
	"spoor/ingest/gateway"
	"spoor/ingest/kafka"
	"spoor/ingest/kafka/registry"
	"spoor/ingest/rocketmq"
	"spoor/ingest/stream"
	"spoor/schema"
)

// consumerFlags selects the brokers and topics to consume, if any.
type consumerFlags struct {
	Kafka    kafka.Cluster    `embed:"" group:"Consuming"`
	Registry registry.Options `embed:"" group:"Consuming"`
	RocketMQ rocketmq.Cluster `embed:"" group:"Consuming"`
	Stream   stream.Options   `embed:"" group:"Consuming"`
	Mapping  string           `group:"Consuming" placeholder:"NAME" help:"One of the schema's mappings, for every topic. Default: the one that lists the topic."`
}

func (c *consumerFlags) isSet() bool { return len(c.Kafka.Brokers)+len(c.RocketMQ.NameServers) > 0 }

func (c *consumerFlags) validateFlags() error {
	switch {
	case len(c.Kafka.Brokers) > 0 && len(c.RocketMQ.NameServers) > 0:
		return errors.New("--kafka and --rocketmq are mutually exclusive")
	case c.Registry.URL != "" && len(c.RocketMQ.NameServers) > 0:
		return errors.New("--schema-registry applies only to --kafka")
	case c.isSet():
		return c.Stream.CheckValues()
	case len(c.Stream.Topics) > 0:
		return fmt.Errorf("--topic requires --kafka or --rocketmq, got only --topic %.60q", c.Stream.Topics[0])
	}
	return nil
}

// consumeIntoEngine consumes the topics into e.Pipeline.
func (c consumerFlags) consumeIntoEngine(ctx context.Context, e *engine.Engine) (ingest.Summary, error) {
	c.Stream.Lag = e.Metrics.SetLag
	return c.consumeIntoSink(ctx, e.Schema, e.Pipeline, e.Log)
}

func (c consumerFlags) consumeIntoSink(ctx context.Context, getSchema func() *schema.Schema, sink ingest.Sink, log *slog.Logger) (ingest.Summary, error) {
	c.Stream.Mapping = func(topic string) string { return getSchema().MappingForTopic(topic) }
	if c.Mapping != "" {
		if _, err := getSchema().Mapping(c.Mapping); err != nil {
			return ingest.Summary{}, err
		}
		c.Stream.Mapping = func(string) string { return c.Mapping }
	}
	if len(c.Kafka.Brokers) > 0 {
		var err error
		if c.Kafka.Registry, err = registry.NewClient(c.Registry, log); err != nil {
			return ingest.Summary{}, err
		}
		return kafka.Consume(ctx, sink, c.Stream, c.Kafka, log)
	}
	return rocketmq.Consume(ctx, sink, c.Stream, c.RocketMQ, log)
}

// publishFlags configures forwarding of stored events.
type publishFlags struct {
	Publish string `placeholder:"URL" help:"Also send enriched events to kafka://HOST:PORT/TOPIC or opensearch://HOST:PORT/INDEX."`
}

type consumeCommand struct {
	consumerFlags
	publishFlags
	maintenanceFlags
	alertFlags
	metricsFlags
	DryRun bool `help:"Read the available records and print sample events, without writing or committing offsets."`
}

// Validate is called by the parser.
func (c *consumeCommand) Validate() error {
	if !c.isSet() {
		return errors.New("--kafka or --rocketmq is required")
	}
	return c.validateFlags()
}

func (c *consumeCommand) Run(s *session) error {
	if c.DryRun {
		return c.runDryRun(s)
	}
	s.config.Share, s.config.Publish = true, c.Publish
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		group, ctx := errgroup.WithContext(s.ctx)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if err := c.startMetrics(ctx, group, e); err != nil {
			return err
		}
		alerts, err := c.startAlerts(ctx, group, e)
		if err != nil {
			return err
		}
		group.Go(func() error { return c.runMaintenanceLoop(ctx, e) })
		summary, err := c.consumeIntoEngine(ctx, e)
		if err == nil && ctx.Err() == nil { // --until-idle ended the consumer
			err = alerts.Flush(ctx)
		}
		cancel()
		if err = errors.Join(err, group.Wait()); err != nil && summary == (ingest.Summary{}) {
			return err
		}
		if summary.Rejected > 0 && c.Stream.DeadLetter == "" {
			printNotice(s.err, "rejected records are kept: see `spoor rejects list`")
		}
		return errors.Join(err, s.printJSON(struct {
			ingest.Summary
			Tombstones int `json:"tombstones"`
			Expired    int `json:"expired"`
		}{summary, summary.Tombstones, summary.Expired}))
	})
}

func (c *consumeCommand) runDryRun(s *session) error {
	c.Stream.DryRun, c.Stream.UntilIdle = true, true
	return s.runDryRun(func(sch *schema.Schema, sink ingest.Sink) (ingest.Summary, error) {
		return c.consumeIntoSink(s.ctx, func() *schema.Schema { return sch }, sink, s.log)
	})
}

// sourceFlags configures a server's non-HTTP event sources and event forwarding.
type sourceFlags struct {
	consumerFlags
	Gateway gateway.Options `embed:"" group:"TCP gateway"`
	publishFlags
}

func (c *sourceFlags) validateFlags() error {
	if c.Stream.UntilIdle {
		return errors.New("--until-idle applies only to `spoor consume`")
	}
	return c.consumerFlags.validateFlags()
}

// startSources runs the gateway and the consumer, if configured, until ctx is cancelled.
func (f *sourceFlags) startSources(ctx context.Context, group *errgroup.Group, e *engine.Engine) error {
	if f.Gateway.Listen != "" {
		g, err := f.listenGateway(ctx, e)
		if err != nil {
			return fmt.Errorf("starting the gateway: %w", err)
		}
		e.Log.Info("the gateway is open", "address", g.Addr().String())
		group.Go(func() error { return g.Serve(ctx, e.Pipeline, e.Log) })
	}
	if f.isSet() {
		group.Go(func() error {
			_, err := f.consumeIntoEngine(ctx, e)
			return err
		})
	}
	return nil
}

func (f *sourceFlags) listenGateway(ctx context.Context, e *engine.Engine) (*gateway.Gateway, error) {
	options := f.Gateway
	options.TimeField, options.IDField = e.Schema().Time, e.Schema().ID
	if options.Mapping != "" {
		if _, err := e.Schema().Mapping(options.Mapping); err != nil {
			return nil, err
		}
	}
	if options.ClientCA == "" { // a client certificate replaces the API key
		authenticator, err := e.Keys.NewAuthenticatorForAddress(ctx, options.Listen)
		if err != nil {
			return nil, err
		}
		options.Authorize = authenticator.Authorize
	}
	return gateway.Listen(options)
}

// ingestDemoEvents stores JSON Lines, through the first Kafka topic if configured, and returns the accepted count.
func (f *sourceFlags) ingestDemoEvents(s *session, e *engine.Engine, lines []byte) (int, error) {
	options := file.Options{Schema: e.Schema(), Name: "demo"}
	if len(f.Kafka.Brokers) == 0 {
		summary, err := file.Ingest(s.ctx, e.Pipeline, bytes.NewReader(lines), options)
		return summary.Accepted, err
	}
	producer, err := kafka.NewProducer(s.ctx, f.Kafka, kafka.ProducerOptions{Topic: f.Stream.Topics[0], Partitions: 4, KeyField: e.Schema().Entity}, s.log)
	if err != nil {
		return 0, err
	}
	defer producer.Close()
	if _, err := file.Ingest(s.ctx, producer, bytes.NewReader(lines), options); err != nil {
		return 0, err
	}
	consumer := f.consumerFlags
	consumer.Stream.UntilIdle = true
	summary, err := consumer.consumeIntoEngine(s.ctx, e)
	return summary.Accepted, err
}
