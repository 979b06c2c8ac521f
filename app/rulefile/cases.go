package rulefile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strconv"

	"spoor/app/engine"
	"spoor/ingest"
	"spoor/query/expr"
	"spoor/query/rule"
	"spoor/schema"
)

// TestCase is a list of events and the rule's expected result for them.
type TestCase struct {
	Name   string            `json:"name"`
	Events []json.RawMessage `json:"events"`
	// Labels maps a label name to whether it contains all of the case's entities or none.
	Labels map[string]bool `json:"labels"`
	// Traits are those of the entity to evaluate.
	Traits   map[string]schema.Value `json:"traits"`
	ID       schema.Value            `json:"id"` // the entity to evaluate; by default, the first event's entity
	At       schema.Value            `json:"at"`
	Args     expr.Arguments          `json:"args"`
	Expected json.RawMessage         `json:"want"`
}

// RunTestCases compiles the rule and runs each case in a separate empty store.
func (f *File) RunTestCases(ctx context.Context, s *schema.Schema) (failures error) {
	if _, err := expr.Compile(s, f.Definition); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	for i, c := range f.Cases {
		if err := runWithTempEngine(ctx, s, func(e *engine.Engine) error { return c.run(ctx, e, f.Definition) }); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s, case %q: %w", f.Name, cmp.Or(c.Name, strconv.Itoa(i+1)), err))
		}
	}
	return failures
}

func runWithTempEngine(ctx context.Context, s *schema.Schema, operation func(*engine.Engine) error) error {
	directory, err := os.MkdirTemp("", "spoor-case-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory) //nolint:errcheck // best-effort cleanup of a temporary directory
	schemaCopy := *s
	schemaCopy.Retention = 0 // otherwise a case would fail once its events expire
	c := engine.Config{Store: filepath.Join(directory, "store"), Schema: filepath.Join(directory, "schema.yaml")}
	if err := os.WriteFile(c.Schema, schemaCopy.Marshal(), 0o600); err != nil {
		return err
	}
	e, err := engine.Open(ctx, c, engine.Write, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	return errors.Join(operation(e), e.Close(ctx))
}

func (c *TestCase) ingestFixtures(ctx context.Context, e *engine.Engine) error {
	chunk := ingest.Chunk{Source: "case"}
	for i, event := range c.Events {
		chunk.Records = append(chunk.Records, ingest.Record{Data: event, Line: int64(i + 1)})
	}
	outcome, err := ingest.SubmitAndWait(ctx, e.Pipeline, chunk)
	if err == nil && len(outcome.Rejected) > 0 {
		return fmt.Errorf("event %d was rejected: %s", outcome.Rejected[0].Line, outcome.Rejected[0].Reason)
	}
	for name, isMember := range c.Labels {
		if err == nil {
			_, err = e.Querier.SaveSegment(ctx, name, strconv.FormatBool(isMember))
		}
	}
	return err
}

func (c *TestCase) run(ctx context.Context, e *engine.Engine, d expr.Definition) error {
	var first map[string]schema.Value
	var expected, got any
	if len(c.Events) == 0 || json.Unmarshal(c.Events[0], &first) != nil || json.Unmarshal(c.Expected, &expected) != nil {
		return fmt.Errorf("a case requires the keys events (a list of mappings) and want, got %d events and want %.60q", len(c.Events), string(c.Expected))
	}
	if err := c.ingestFixtures(ctx, e); err != nil {
		return err
	}
	id := cmp.Or(c.ID, first[e.Schema().Entity]).String()
	if len(c.Traits) > 0 {
		if _, err := e.Querier.PatchTraits(ctx, cmp.Or(d.Entity, e.Schema().Entity), id, c.Traits); err != nil {
			return err
		}
	}
	draft, err := e.Rules.CompileDraft(ctx, d)
	if err != nil {
		return err
	}
	r, err := e.Rules.Evaluate(ctx, draft, id, rule.EvalOptions{At: c.At.String(), Args: c.Args, Explain: true})
	if err != nil {
		return err
	}
	if err := json.Unmarshal(r.Result, &got); err != nil || reflect.DeepEqual(got, expected) {
		return err
	}
	err = fmt.Errorf("got %s, expected %s", r.Result, c.Expected)
	for _, call := range r.Calls {
		err = fmt.Errorf("%w; %s is %s", err, call.Call, call.Value)
	}
	return err
}
