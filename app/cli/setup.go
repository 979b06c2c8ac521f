package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"spoor/app/engine"
	"spoor/ingest/kafka"
	"spoor/store"
)

type initCommand struct {
	Print         bool `help:"Print the table definitions without connecting."`
	ChangeLibrary bool `env:"-" help:"Replace the store's library with --library, or with the one inside the store if there is no --library. Stations are not copied."`
}

func (c *initCommand) Run(s *session) error {
	if c.Print {
		storeText, libraryText, err := s.config.GenerateDDL()
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(map[string]string{"store": storeText, "library": libraryText})
		}
		_, err = fmt.Fprintln(s.out, strings.TrimSpace(storeText+"\n"+libraryText))
		return err
	}
	s.config.ChangeLibrary = c.ChangeLibrary
	return s.withEngine(engine.Write, func(e *engine.Engine) error {
		st := e.Journal.LastState()
		ready := map[string]any{"entity": st.Schema.Entity, "timezone": st.Schema.Zone.String(), "buckets": st.Buckets, "format": st.Format}
		return s.printResult(ready, func(p *textTable) {
			p.writeRow(fmt.Sprintf("The store is ready. Its entity type is %s, and its time zone is %s.", st.Schema.Entity, st.Schema.Zone))
		})
	})
}

type doctorCommand struct {
	Kafka  kafka.Cluster `embed:""`
	Topics []string      `name:"topic" placeholder:"TOPIC" help:"Kafka topics that must exist."`
}

func (c *doctorCommand) Run(s *session) error {
	results := engine.Diagnose(s.ctx, s.config, s.log)
	if len(c.Kafka.Brokers)+len(c.Topics) > 0 {
		results = append(results, c.diagnoseKafka(s.ctx)...)
	}
	healthy := !slices.ContainsFunc(results, func(f store.CheckResult) bool { return f.Problem != "" })
	err := s.printResult(map[string]any{"healthy": healthy, "findings": results}, func(p *textTable) {
		for _, f := range results {
			if f.Problem == "" {
				p.writeRow("ok", f.Subject)
				continue
			}
			p.writeRow("FAIL", f.Subject+": "+f.Problem)
			if f.Hint != "" {
				p.writeRow("", f.Hint)
			}
		}
	})
	if err == nil && !healthy {
		return errReported
	}
	return err
}

func (c *doctorCommand) diagnoseKafka(ctx context.Context) []store.CheckResult {
	var partitions map[string]int
	admin, err := kafka.NewAdmin(ctx, c.Kafka)
	if err == nil {
		defer admin.Close()
		partitions, err = admin.ListTopics()
	}
	if err != nil {
		return []store.CheckResult{{Subject: "Kafka", Problem: err.Error(),
			Hint: "Check --kafka, the --kafka-tls and --kafka-user settings, and that the brokers' advertised addresses can be reached from here."}}
	}
	results := []store.CheckResult{{Subject: fmt.Sprintf("Kafka (brokers: %d)", admin.BrokerCount())}}
	for _, topic := range c.Topics {
		f := store.CheckResult{Subject: fmt.Sprintf("Topic %s (partitions: %d)", topic, partitions[topic])}
		if partitions[topic] == 0 {
			f = store.CheckResult{Subject: "Topic " + topic, Problem: "the topic does not exist, or the Kafka user lacks permission to describe it",
				Hint: "Create it with `spoor produce --partitions N` or `spoor plan --apply`."}
		}
		results = append(results, f)
	}
	return results
}
