package export

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"

	"spoor/internal/table"
	"spoor/query"
	"spoor/query/aggregate"
	"spoor/schema"
)

// SeriesOptions select the numeric dimensions to aggregate, and the period.
type SeriesOptions struct {
	Dimensions []string
	Step       query.Step
	// Verbatim disables the escaping of ids that a spreadsheet would evaluate as formulas.
	Verbatim bool
}

// NewSeriesTarget returns a CSV target with a row for each entity, dimension and period that has numbers.
func NewSeriesTarget(w io.Writer, s *schema.Schema, o SeriesOptions) (Target, error) {
	o.Dimensions = slices.Compact(slices.Sorted(slices.Values(o.Dimensions)))
	_, err := io.WriteString(w, "entity,dimension,time,count,min,max,sum,mean,entity_key\n")
	return &seriesTarget{lineFile{w: w}, s, o}, err
}

type seriesTarget struct {
	lineFile
	schema *schema.Schema
	SeriesOptions
}

type seriesPart struct {
	linesPart
	format      *seriesTarget
	rows        *table.Writer
	aggregators []aggregate.StatsAggregator
	key, entity string
	period      schema.Time
}

func (s *seriesTarget) newPartWriter() partWriter {
	p := &seriesPart{lineFile: &s.lineFile, format: s}
	p.rows = table.NewWriter(&p.linesPart)
	p.rows.Verbatim = s.Verbatim
	for _, name := range s.Dimensions {
		p.aggregators = append(p.aggregators, aggregate.StatsAggregator{Dimension: schema.NewDimension(name)})
	}
	return p
}

func (p *seriesPart) addEvents(ctx context.Context, key string, events []*schema.Event) error {
	for n, e := range events {
		if period := p.format.Step.FloorTime(p.format.schema, e.Time); period != p.period || key != p.key {
			if err := p.flushPeriod(ctx); err != nil {
				return err
			}
			if p.period = period; key != p.key {
				p.key, p.entity = key, strings.Clone(e.Entity)
			}
		}
		for i := range p.aggregators {
			if err := p.aggregators[i].Add(events[n : n+1]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *seriesPart) flushPeriod(ctx context.Context) error {
	formatFloat := func(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
	for i := range p.aggregators {
		a := &p.aggregators[i]
		if a.Stats.Count == 0 {
			continue
		}
		point := aggregate.TakePoint(p.period, &a.Stats)
		err := p.rows.Write(p.entity, a.Name, point.Time.String(), strconv.FormatInt(point.Count, 10),
			point.Min.String(), point.Max.String(), formatFloat(point.Sum), formatFloat(point.Mean), p.key)
		if err != nil {
			return err
		}
	}
	if err := p.rows.Flush(); err != nil {
		return err
	}
	return p.flushIfFull(ctx)
}

func (p *seriesPart) flush(ctx context.Context) error {
	if err := p.flushPeriod(ctx); err != nil {
		return err
	}
	return p.linesPart.flush(ctx)
}
