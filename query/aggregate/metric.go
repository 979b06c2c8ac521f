package aggregate

import (
	"fmt"
	"strconv"
	"strings"

	"spoor/schema"
)

// Function is the kind of a metric.
type Function uint8

// The functions. Those from Distinct on take a dimension.
const (
	Events Function = iota
	Entities
	Distinct
	Sum
	Min
	Max
	Mean
)

var functionsByName = map[string]Function{"events": Events, "entities": Entities, "distinct": Distinct, "sum": Sum, "min": Min, "max": Max, "mean": Mean}

// Metric is one computed column.
type Metric struct {
	Function  Function
	Dimension string
}

// ParseMetric parses text such as events or sum(amount).
func ParseMetric(text string) (Metric, error) {
	name, argument, hasArgument := strings.Cut(text, "(")
	function, isKnown := functionsByName[name]
	dimension, isClosed := strings.CutSuffix(argument, ")")
	if !isKnown || hasArgument != (function >= Distinct) || hasArgument && (!isClosed || dimension == "") {
		return Metric{}, fmt.Errorf("invalid metric %.100q: expected events, entities, or distinct, sum, min, max or mean of a dimension, such as sum(amount)", text)
	}
	return Metric{function, dimension}, nil
}

// computeStatistic returns Sum, Min, Max or Mean. Without numbers, the sum is 0 and the others are null.
func (f Function) computeStatistic(stats *schema.Stats) schema.Value {
	switch {
	case f == Sum:
		return FromFloat(stats.Sum())
	case stats.Count == 0:
		return schema.Value{}
	case f == Min:
		return stats.Min
	case f == Max:
		return stats.Max
	}
	return FromFloat(stats.Mean())
}

// FromFloat returns the shortest decimal that denotes f, which must be finite.
func FromFloat(f float64) schema.Value {
	return schema.ParseNumber(strconv.FormatFloat(f, 'g', -1, 64))
}
