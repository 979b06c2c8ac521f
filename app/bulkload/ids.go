package bulkload

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"spoor/internal/table"
	"spoor/query"
	"spoor/schema"
)

// List is a table of ids, with optional labels.
type List struct {
	rows                  *table.Reader
	idColumn, labelColumn int
	idNames               []string
	// alternativeColumn is another column whose name suggests ids, if the id column was inferred.
	alternativeColumn string
	// rowCount is the number of ids visited so far.
	rowCount int
	// PlaceholderCount is the number of rows skipped because their id is a placeholder, such as null.
	PlaceholderCount uint64
}

// OpenList reads the header of a table of ids of type entity. Without a header, the second column is the label.
func OpenList(r io.Reader, entity string, o Options) (*List, error) {
	column := o.Column
	idNames := []string{entity, entity + "_id", entity + "s", entity + "_ids", "entity", "id", "ids"}
	options := table.Options{ExpectedColumns: slices.Concat(idNames, getLabelColumnNames()), DefaultColumns: []string{entity, "label"}}
	if column != "" {
		idNames = []string{column}
		options = table.Options{ExpectedColumns: idNames}
	}
	options.Dialect = o.Dialect
	rows, err := table.Open(r, options)
	if err != nil {
		return nil, wrapReadError(err)
	}
	l := &List{rows: rows, idNames: idNames}
	if err := l.selectColumns(entity, column); err != nil {
		rows.Close()
		return nil, err
	}
	return l, nil
}

// wrapReadError wraps err, which may be a request size error, as invalid input.
func wrapReadError(err error) error {
	return fmt.Errorf("%w%w", query.NewInvalidError("the file cannot be read: "), err)
}

// ForEachRow visits every normalised id with its optional label, and closes l. One invalid row fails the whole list, since a partial list is
// indistinguishable from a complete one.
func (l *List) ForEachRow(visit func(id, label string) error) error {
	defer l.rows.Close()
	for l.rows.Next() {
		text := strings.TrimSpace(l.rows.Cell(l.idColumn))
		id, err := table.ParseFloatID(text)
		if err := cmp.Or(l.validateRow(text), err); err != nil {
			return query.NewInvalidError("line %d: %v", l.rows.Line(), err)
		}
		if id, err = schema.NormalizeID(id); err != nil {
			l.PlaceholderCount++
			continue
		}
		l.rowCount++
		if err := visit(id, strings.TrimSpace(l.rows.Cell(l.labelColumn))); errors.Is(err, query.ErrInvalid) {
			return fmt.Errorf("line %d: %w", l.rows.Line(), err)
		} else if err != nil {
			return err
		}
	}
	if err := l.rows.Err(); err != nil {
		return wrapReadError(err)
	}
	return nil
}

// EachID is Each for a list that belongs to a single label.
func (l *List) EachID(visit func(id string) error) error {
	return l.ForEachRow(func(id, label string) error {
		if label != "" && !l.rows.HasHeader {
			return query.NewInvalidError("the row has two columns: expected one id per line, or a header with a column named id")
		}
		return visit(id)
	})
}

func (l *List) validateRow(id string) error {
	switch {
	case l.rows.RowErr() != nil:
		return l.rows.RowErr()
	case l.rows.Line() == 1 && strings.HasPrefix(l.rows.Raw(), "PAR1\x15"):
		return errors.New("the input is Parquet: expected CSV")
	case !l.rows.HasHeader && slices.ContainsFunc(l.idNames, func(name string) bool { return strings.EqualFold(name, id) }):
		return fmt.Errorf("%q looks like a header, but follows rows of ids: move the header to the first line", id)
	case !l.rows.HasHeader && l.rows.Line() == 1 && l.rows.Raw() == ",0":
		return errors.New("the header is that of an unnamed pandas Series, whose first column has row numbers: write it with index=False and header=False")
	case !utf8.ValidString(id) || strings.Contains(id, "\x00"):
		return errors.New("the id is not valid UTF-8")
	case len(id) > schema.MaxIDBytes:
		return fmt.Errorf("the id exceeds the limit of %d bytes, got %d", schema.MaxIDBytes, len(id))
	case strings.HasPrefix(id, "{\"") || strings.HasPrefix(id, "[\""):
		return errors.New("the input is JSON: expected one id per line")
	case !l.rows.HasHeader && len(l.rows.Cells()) > 2:
		return fmt.Errorf("the row has %d columns and the table has no header: add a header with a column named id", len(l.rows.Cells()))
	}
	return nil
}

// idHeaderPattern matches the names that other systems give a column of ids, such as "Advertising ID" or userId.
var idHeaderPattern = regexp.MustCompile(`(?i:(^|[ _.-])(ids?|identifiers?|uuid|guid|idfa|idfv|gaid|aaid|oaid|maid|imei))$|[a-z]I[dD]s?$`)

func getLabelColumnNames() []string { return []string{"label", "labels", "tag", "segment"} }

// findColumns returns the header's cells that match any of names.
func findColumns(header []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(header), func(cell string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return table.EqualNames(cell, name) })
	})
}

// selectColumns finds the id and label columns. If column is not empty, it names the id column.
func (l *List) selectColumns(entity, column string) error {
	header := l.rows.Header
	candidates := findColumns(header, l.idNames...)
	if exact := slices.DeleteFunc(slices.Clone(candidates), func(cell string) bool { return cell != column }); len(exact) > 0 {
		candidates = exact
	}
	l.labelColumn = l.rows.FindColumn(getLabelColumnNames()...)
	switch {
	case !l.rows.HasHeader:
		l.idColumn, l.labelColumn = 0, 1
	case len(candidates) > 1:
		return query.NewInvalidError("the id column is ambiguous among the columns %.60q: set column to one of them, or remove the others", candidates[:min(len(candidates), 10)])
	case len(candidates) == 1:
		l.idColumn = slices.Index(header, candidates[0])
	case len(header) == 2 && l.labelColumn >= 0:
		l.idColumn = 1 - l.labelColumn
	default:
		return query.NewInvalidError("the header has no id column: name it %s or id, or set column to its name", entity)
	}
	if l.idColumn == l.labelColumn {
		l.labelColumn = -1
	}
	if column == "" && l.rows.HasHeader {
		for i, cell := range header {
			if i != l.idColumn && idHeaderPattern.MatchString(cell) {
				l.alternativeColumn = cell
			}
		}
	}
	return nil
}

// getColumnName returns the header of the id column, or "" if the list has no header.
func (l *List) getColumnName() string {
	if !l.rows.HasHeader {
		return ""
	}
	return l.rows.Header[l.idColumn]
}
