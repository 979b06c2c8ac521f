package plan

import (
	"fmt"
	"math"
	"os"
	"strings"
	"unicode"

	"spoor/internal/table"
)

// maxMetricValue exceeds any realistic metric, and keeps products finite.
const maxMetricValue = 1e15

func readStreamsFile(path string) ([]Stream, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // a read-only file loses no data if Close fails
	names := []string{"name", "sources", "per_hour", "mean_kb"}
	rows, err := table.Open(file, table.Options{ExpectedColumns: names})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defer rows.Close()
	columns := make([]int, len(names))
	for i, name := range names {
		if columns[i] = rows.FindColumn(name); columns[i] < 0 {
			return nil, fmt.Errorf("%s has no column %q: required columns are %s", path, name, strings.Join(names, ","))
		}
	}
	var streams []Stream
	lines, sources := map[string]int64{}, 0.0
	for rows.Next() {
		s, err := readRow(rows, columns)
		if first, isDuplicate := lines[s.Name]; err == nil && isDuplicate {
			err = fmt.Errorf("stream %q is already on line %d", s.Name, first)
		}
		if err == nil && len(streams) > 1 && strings.Contains(strings.ToLower(s.Name), "total") && s.Sources == sources {
			err = fmt.Errorf("row %q is the sum of the preceding rows and would skew the weights: remove it", s.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, rows.Line(), err)
		}
		streams, lines[s.Name] = append(streams, s), rows.Line()
		sources += s.Sources
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(streams) == 0 {
		return nil, fmt.Errorf("%s lists no streams", path)
	}
	return streams, nil
}

func readRow(rows *table.Reader, columns []int) (s Stream, err error) {
	if err := rows.RowErr(); err != nil {
		return s, err
	}
	if s.Name = strings.TrimSpace(rows.Cell(columns[0])); s.Name == "" || strings.ContainsFunc(s.Name, unicode.IsControl) {
		return s, fmt.Errorf("the name is empty or has a control character: %.60q", s.Name)
	}
	for i, target := range []*float64{&s.Sources, &s.PerHour, &s.MeanKB} {
		column := columns[i+1]
		if *target, err = rows.ParseFloat(rows.Cell(column)); err != nil {
			return s, fmt.Errorf("%s: %w", rows.Header[column], err)
		}
		if *target < 0 || *target > maxMetricValue {
			return s, fmt.Errorf("%s is %g, and must be from 0 to %g", rows.Header[column], *target, maxMetricValue)
		}
	}
	if s.Sources != math.Trunc(s.Sources) {
		return s, fmt.Errorf("sources is %q, not a whole number: omit thousands separators", rows.Cell(columns[1]))
	}
	return s, nil
}
