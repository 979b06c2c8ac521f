package file

import (
	"errors"
	"slices"

	"spoor/ingest"
	"spoor/internal/wire"
	"spoor/schema"
)

// findEventColumn returns the index of the column that has the whole event if header is that of
// `spoor export`, and otherwise -1. The export's other columns are derived from that one, so it is read as JSON Lines are.
func (in *input) findEventColumn(header []string) (int, error) {
	hasColumns := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(header, name) })
	}
	switch {
	case hasColumns("entity", "entity_key", "time", "json"):
		return slices.Index(header, "json"), in.renameFields()
	case hasColumns("entity", "entity_key", "time", "dimension", "value", "count"):
		return -1, errors.New("the input is from `spoor export --cells`, which has counts and no events: export again without --cells")
	}
	return -1, nil
}

// convertExportedEvent converts a cell of findEventColumn's column to a record. It overwrites buffer.
func convertExportedEvent(buffer *[]byte, cell string, line int64) ingest.Record {
	enriched := wire.UnsafeBytes(cell)
	var err error
	if *buffer, err = schema.AppendWithoutEnrichment((*buffer)[:0], enriched); err != nil {
		return ingest.Record{Data: enriched, Line: line, ParseError: "column json: " + err.Error()}
	}
	return ingest.Record{Data: *buffer, Line: line}
}
