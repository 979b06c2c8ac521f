package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"spoor/app/bulkload"
	"spoor/app/engine"
	"spoor/internal/table"
	"spoor/schema"
)

type eraseCommand struct {
	IDs     []string      `arg:"" optional:"" name:"id" help:"The entities to erase or, with --by, the values that they are linked to."`
	By      string        `placeholder:"TYPE" env:"-" help:"The type of the ids. For a linked type, such as user_id, every entity with an event that has one of them is erased."`
	File    []string      `placeholder:"FILE" sep:"none" env:"-" help:"A list of ids, one a line; - is standard input."`
	Column  string        `placeholder:"NAME" env:"-" help:"The header of the id column in each --file. Needed if several columns could have the ids."`
	Dialect table.Dialect `embed:""`
}

// Validate is called by the parser.
func (c *eraseCommand) Validate() error {
	if len(c.IDs)+len(c.File) == 0 {
		return errors.New("specify ids as arguments or with --file")
	}
	return nil
}

func (c *eraseCommand) Run(s *session) error {
	return s.spoolInput(c.File, c.eraseEntities)
}

func (c *eraseCommand) eraseEntities(s *session) error {
	// A mistyped --store must fail, and not record the erasure in a new store.
	return s.withEngine(engine.Read, func(e *engine.Engine) error {
		ids, err := c.resolveIDs(s, e)
		if err != nil {
			return err
		}
		known, err := getAuditedResult(s, e, c.By, ids, func() (int, error) { return e.Maintainer.Erase(s.ctx, ids) })
		if err != nil {
			return err
		}
		return s.printResult(map[string]int{"erased": len(ids), "known": known}, func(p *textTable) {
			p.writeRow(fmt.Sprintf("Erased %d ids, of which %d had events. The next maintenance run purges their bytes.", len(ids), known))
		})
	})
}

// resolveIDs returns the distinct ids of the entities to erase.
func (c *eraseCommand) resolveIDs(s *session, e *engine.Engine) ([]string, error) {
	entity := e.Schema().Entity
	if c.By == "" {
		// Other commands take TYPE ID, which here would erase two unrelated ids instead of the intended entity.
		for _, id := range c.IDs {
			if id == entity || slices.Contains(e.Schema().Entities, id) || slices.Contains(e.Schema().Indexed, id) {
				return nil, fmt.Errorf("%q names a type or a dimension, so nothing was erased: use `erase --by %[1]s VALUE`, or `erase --by %s %[1]s` if it is an id", id, entity)
			}
		}
	}
	entityType := cmp.Or(c.By, entity)
	values, err := c.readIDs(s, entityType)
	if err != nil || entityType == entity {
		return values, err
	}
	var ids []string
	for _, value := range values {
		linked, err := e.Querier.FindLinkedIDs(s.ctx, entityType, value)
		if err != nil {
			return nil, fmt.Errorf("--by %s: %w", entityType, err)
		}
		ids = append(ids, linked...)
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("no %s is linked to any of the %d values of %s, so nothing was erased", entity, len(values), entityType)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// readIDs reads and validates every id first, so that an invalid list erases nothing.
func (c *eraseCommand) readIDs(s *session, entity string) (ids []string, err error) {
	for i, text := range c.IDs {
		id, err := schema.NormalizeID(text)
		if err != nil {
			return nil, fmt.Errorf("id %d: %w", i+1, err)
		}
		ids = append(ids, id)
	}
	err = s.forEachInput(c.File, isAlwaysFatal, func(_ string, r io.Reader) error {
		list, err := bulkload.OpenList(r, entity, bulkload.Options{Column: c.Column, Dialect: c.Dialect})
		if err != nil {
			return err
		}
		return list.EachID(func(id string) error {
			ids = append(ids, id)
			return nil
		})
	})
	slices.Sort(ids)
	return slices.Compact(ids), err
}
