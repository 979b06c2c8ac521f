package cli

import (
	"errors"
	"fmt"

	"spoor/ingest/kafka"
	"spoor/ingest/kafka/plan"
)

type produceCommand struct {
	eventFileFlags
	Kafka    kafka.Cluster         `embed:""`
	Producer kafka.ProducerOptions `embed:""`
}

// Validate is called by the parser.
func (c *produceCommand) Validate() error {
	switch {
	case len(c.Kafka.Brokers) == 0:
		return errors.New("--kafka is required")
	case c.Mapping != "":
		return fmt.Errorf("produce sends records unmapped: pass --mapping %.60q to `spoor consume` instead", c.Mapping)
	}
	return c.eventFileFlags.Validate()
}

func (c *produceCommand) Run(s *session) error {
	if err := expandDirectories(&c.Files); err != nil {
		return err
	}
	sch, err := s.config.ResolveSchema(nil)
	if err = errors.Join(err, checkInputs(c.Files)); err != nil {
		return err
	}
	c.Producer.KeyField, c.Producer.Schema = sch.Entity, sch
	producer, err := kafka.NewProducer(s.ctx, c.Kafka, c.Producer, s.log)
	if err != nil {
		return err
	}
	defer producer.Close()
	summary, err := c.ingestFiles(s, sch, producer)
	return toExitError(summary, err, s.printJSON(map[string]int{"sent": summary.Accepted, "rejected": summary.Rejected}))
}

type planCommand struct{ plan.Options }

func (c *planCommand) Run(s *session) error {
	return plan.Run(s.ctx, c.Options, s.log, func(p plan.Plan) error {
		if s.json {
			return s.printJSON(p)
		}
		return p.WriteText(s.out)
	})
}
