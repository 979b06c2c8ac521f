package expr

import "cel.dev/cel-go/cel"

// signature is the form of the arguments that precede a call's window.
type signature int

const (
	signatureNone            signature = iota
	signatureLabel                     // a label name, and no window
	signatureTrait                     // a trait name, and no window
	signatureDimension                 // a dimension name and an optional match
	signatureLinkedDimension           // the name of a linked dimension
	signatureLinkedValue               // a linked dimension, and a value or list
	signatureFilter                    // a match, or one dimension and its condition
	signatureOptionalFilter            // a filter, or no arguments to match every event
	signatureCircle                    // a latitude, a longitude and a radius
	signatureFunnel                    // a list of matches and a duration
	signatureDuration                  // a duration and an optional match
)

// function describes a CEL function that reads the store.
type function struct {
	signature  signature
	resultType *cel.Type
	example    string
	// newAggregator is nil for a function that does not read the entity's events.
	newAggregator func(*callSpec) aggregator
}

var functions = map[string]*function{
	"seen":       {signatureFilter, cel.BoolType, `seen("app", ["a", "b"], "-7d", "now")`, newMatchFactory((*matchAggregator).hasMatch)},
	"days":       {signatureOptionalFilter, cel.IntType, `days("app", "shop", "-30d", "now")`, newMatchFactory((*matchAggregator).getDayCount)},
	"count":      {signatureOptionalFilter, cel.IntType, `count({"app": "shop", "event": "purchase"}, "-7d", "now")`, newMatchFactory((*matchAggregator).getEventCount)},
	"first_seen": {signatureOptionalFilter, cel.DynType, `first_seen("event", "purchase")`, newMatchFactory((*matchAggregator).getFirstTime)},
	"last_seen":  {signatureOptionalFilter, cel.DynType, `last_seen("event", "purchase")`, newMatchFactory((*matchAggregator).getLastTime)},
	"near":       {signatureCircle, cel.BoolType, `near(39.9, 116.4, 500, "-7d", "now")`, newNearAggregator},
	"distinct":   {signatureDimension, cel.IntType, `distinct("wifi", "-7d", "now")`, newValueCountFactory((*valueCountAggregator).countDistinct)},
	"top":        {signatureDimension, cel.DynType, `top("place", "-30d", "now", "22:00-06:00")`, newValueCountFactory((*valueCountAggregator).getTopValue)},
	"values":     {signatureDimension, cel.ListType(cel.DynType), `values("app", "-7d", "now")`, newValueCountFactory((*valueCountAggregator).listValues)},
	"latest":     {signatureDimension, cel.DynType, `latest("os")`, newLatestAggregator},
	"sum":        {signatureDimension, cel.DoubleType, `sum("amount", "-1h", "now")`, newStatsFactory((*statsAggregator).getSum)},
	"min":        {signatureDimension, cel.DynType, `min("amount", "-1h", "now")`, newStatsFactory((*statsAggregator).getMin)},
	"max":        {signatureDimension, cel.DynType, `max("amount", "-1h", "now")`, newStatsFactory((*statsAggregator).getMax)},
	"mean":       {signatureDimension, cel.DynType, `mean("amount", "-1h", "now")`, newStatsFactory((*statsAggregator).getMean)},
	"speed":      {signatureNone, cel.DoubleType, `speed("-1d", "now")`, newSpeedAggregator},
	"dwell":      {signatureOptionalFilter, cel.DoubleType, `dwell({"district": "wx4fb"}, "-7d", "now")`, newDwellAggregator},
	"top_place":  {signatureNone, cel.DynType, `top_place("-30d", "now", "22:00-06:00")`, newTopPlaceAggregator},
	"funnel":     {signatureFunnel, cel.IntType, `funnel([{"event": "search"}, {"event": "purchase"}], "1h", "-7d", "now")`, newFunnelAggregator},
	"sessions":   {signatureDuration, cel.IntType, `sessions("30m", "-7d", "now")`, newSessionAggregator},
	"others":     {signatureLinkedDimension, cel.IntType, `others("wifi_connected", "-1d", "now")`, newValueCountFactory(nil)},
	"visitors":   {signatureLinkedValue, cel.IntType, `visitors("place", latest("place"), "-1h", "now")`, nil},
	"label":      {signatureLabel, cel.BoolType, `label("vip")`, nil},
	"trait":      {signatureTrait, cel.DynType, `trait("tier")`, nil},
}

// isLinked reports whether the function reads the postings of other entities.
func (f *function) isLinked() bool {
	return f.signature == signatureLinkedDimension || f.signature == signatureLinkedValue
}

// getArityRange returns the minimum and maximum argument counts. A window has up to three: from, to and hours.
func (f *function) getArityRange() (minArity, maxArity int) {
	switch f.signature {
	case signatureNone:
		return 0, 3
	case signatureLabel, signatureTrait:
		return 1, 1
	case signatureLinkedDimension:
		return 1, 4
	case signatureLinkedValue, signatureFunnel:
		return 2, 5
	case signatureFilter, signatureDimension, signatureDuration:
		return 1, 5
	case signatureOptionalFilter:
		return 0, 5
	}
	return 3, 6
}
