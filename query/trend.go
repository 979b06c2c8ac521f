package query

import (
	"cmp"
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/query/match"
	"spoor/schema"
)

// maxTrendDays is the longest window of a trend.
const maxTrendDays = 400

// TrendRequest is a query for the daily activity of a segment's members.
type TrendRequest struct {
	Where     string `json:"where" doc:"The segment."`
	From      string `json:"from,omitempty" doc:"The start of a window of whole days. By default it is the 30 days up to the end."`
	To        string `json:"to,omitempty" doc:"The end of the window. By default it is the end of today. With neither bound and no recent activity, the window is the 60 days around the last activity."`
	Dimension string `json:"dimension,omitempty" doc:"With value, the dimension that makes a member active on a day. By default any event does."`
	Value     string `json:"value,omitempty"`
}

// Trend is the response to a TrendRequest.
type Trend struct {
	Days     []TrendDay `json:"days" doc:"Every day of the window, oldest first."`
	MinCount uint64     `json:"min_count,omitempty" doc:"Set if the counts have noise. A smaller count is given as 0."`
}

// TrendDay is one day of a trend, with the cohort that began on it.
type TrendDay struct {
	Day      string   `json:"day"`
	Active   uint64   `json:"active"`
	New      uint64   `json:"new" doc:"The members who were active on no earlier day of the window."`
	Returned []uint64 `json:"returned" doc:"The number of new members that were active 1, 2, … days later, up to the end of the window."`
}

// GetTrend counts a segment's active members by day, and the retention of each day's cohort.
func (q *Querier) GetTrend(ctx context.Context, r TrendRequest) (*Trend, error) {
	s, err := q.newSegmentEvaluator(ctx)
	if err != nil {
		return nil, err
	}
	return s.computeTrend(r, (*roaring.Bitmap).GetCardinality, (*roaring.Bitmap).AndCardinality)
}

func (s *segmentEvaluator) computeTrend(r TrendRequest, count countFunc, countIntersection intersectionCountFunc) (*Trend, error) {
	members, err := s.selectMembers(r.Where)
	if err != nil {
		return nil, err
	}
	c, err := s.buildActivityCondition(&r)
	if err != nil {
		return nil, err
	}
	days, err := s.resolveTrendDays(&r, members)
	if err != nil {
		return nil, err
	}
	daily, err := s.readDailyBitmaps(&c, days.ToWindow(s.st.Schema))
	if err != nil {
		return nil, err
	}
	var active []*roaring.Bitmap
	for day := days.From; day < days.To; day++ {
		active = append(active, roaring.And(cmp.Or(daily[day], roaring.New()), members))
		delete(daily, day)
	}
	trend, earlier := &Trend{Days: make([]TrendDay, len(active))}, roaring.New()
	for i, today := range active {
		cohort := roaring.AndNot(today, earlier)
		earlier.Or(cohort)
		day := TrendDay{Day: (days.From + schema.Day(i)).String(), Active: count(today), New: count(cohort), Returned: []uint64{}}
		for _, later := range active[i+1:] {
			day.Returned = append(day.Returned, countIntersection(cohort, later))
		}
		if trend.Days[i] = day; s.ctx.Err() != nil {
			return nil, s.ctx.Err()
		}
	}
	return trend, nil
}

// buildActivityCondition returns the condition under which a member is active on a day.
func (s *segmentEvaluator) buildActivityCondition(r *TrendRequest) (c condition, err error) {
	if r.Dimension == "" && r.Value == "" {
		return newActivityCondition(), nil
	}
	if len(bitmap.SplitDimension(r.Dimension)) != 1 || r.Value == "" {
		return c, NewInvalidError("dimension and value must be set together, and dimension must not be a combination, got dimension %.60q", r.Dimension)
	}
	if c.isLinked, err = s.usesPostings(r.Dimension); err != nil {
		return c, err
	}
	c.addAlternatives(r.Dimension, match.Match{{Dimension: match.NewDimension(s.st.Schema, r.Dimension), Texts: []string{r.Value}}})
	return c, nil
}

// parseTrendDays rounds relative bounds out to whole days, and rejects an absolute one within a day.
func (s *segmentEvaluator) parseTrendDays(from, to string) (bitmap.Days, error) {
	zone := s.st.Schema
	w, isRelative, err := parseWindow(zone, from, to, s.now)
	if err != nil {
		return bitmap.Days{}, err
	}
	for i, t := range [...]schema.Time{w.From, w.To} {
		if day := zone.ToDay(t); t != 0 && t != schema.MaxTime && !isRelative[i] && zone.DayStart(day) != t {
			return bitmap.Days{}, NewInvalidError("a trend's window must be whole days in %s, and %s is not a day boundary: use %s or %s", zone.Zone, [...]string{from, to}[i], day, day+1)
		}
	}
	if isNow(to) {
		w.To++
	}
	_, days := s.findDays(w)
	return days, nil
}

func (s *segmentEvaluator) resolveTrendDays(r *TrendRequest, members *roaring.Bitmap) (bitmap.Days, error) {
	const defaultDays = 30
	days, err := s.parseTrendDays(r.From, r.To)
	if err != nil {
		return days, err
	}
	if days.To = max(days.From, min(days.To, s.st.Schema.ToDay(s.now)+2)); r.To == "" { // an event can be up to a day ahead
		activityEnd, err := s.findActivityEnd(days, members)
		if err != nil {
			return days, err
		}
		// A window that ended with the activity would omit the days on which no member returned, and so overstate retention.
		switch tomorrow := s.st.Schema.ToDay(s.now) + 1; {
		case r.From != "":
			days.To = max(activityEnd, min(tomorrow, days.From+maxTrendDays))
		case activityEnd > days.From && activityEnd+defaultDays <= tomorrow:
			return bitmap.Days{From: max(days.From, activityEnd-defaultDays), To: activityEnd + defaultDays}, nil
		default:
			days.To = max(activityEnd, tomorrow)
		}
	}
	if r.From == "" {
		days.From = max(days.From, days.To-defaultDays)
	}
	if days.To-days.From > maxTrendDays {
		return days, NewError(ErrLimitExceeded, "the trend's window exceeds the limit of %d days, got %d", maxTrendDays, days.To-days.From)
	}
	return days, nil
}

// findActivityEnd returns the day after the last on which a member was active, or days.From if none was. It uses exponential search from
// days.To, since that day is usually today.
func (s *segmentEvaluator) findActivityEnd(days bitmap.Days, members *roaring.Bitmap) (schema.Day, error) {
	end := days.To
	for span, found := schema.Day(2), false; days.From < days.To; {
		from := max(days.From, days.To-span)
		if found {
			from = (days.From + days.To) / 2
		}
		active, err := s.index.ReadUnion(s.ctx, s.st, bitmap.NewKey(bitmap.ActiveEntitiesDimension), bitmap.Days{From: from, To: end})
		if err != nil {
			return 0, err
		}
		if active.Intersects(members) {
			days.From, found = from+1, true
		} else {
			days.To, span = from, 2*span
		}
	}
	return days.From, nil
}
