package query

import (
	"cmp"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/query/geofence"
	"spoor/query/match"
	"spoor/schema"
)

// A geofence that overlaps more than maxListedDistricts is looked up only in the districts that have events.
const maxListedDistricts = 16

// geofenceCover has index lookups that together find every event in some geofences.
type geofenceCover struct {
	// inside has the places whose every event is in a geofence.
	inside condition
	// undecided has the places on a boundary, and the districts or the activity that stand in for places past maxSegmentKeys. A district
	// proves nothing even if it is wholly inside, since it includes events that are too coarse to have a place.
	undecided []condition
}

func findGeofenceTerm(m match.Match) int {
	return slices.IndexFunc(m, func(t match.Term) bool { return t.Name == schema.GeofenceName && !t.HasBounds() })
}

// estimateGeofenceSeen is EstimateSeen for a match whose term at index names geofences.
func (s *segmentEvaluator) estimateGeofenceSeen(m match.Match, index int, w schema.Window) (Estimate, error) {
	cover, err := s.findGeofenceCover(m[index].Texts, w)
	if err != nil {
		return Estimate{}, err
	}
	estimate, err := s.estimateCondition(&cover.inside, w)
	if err != nil {
		return Estimate{}, err
	}
	for i := range cover.undecided {
		bound, err := s.estimateUpperBound(cover.undecided[i:i+1], w)
		if err != nil {
			return Estimate{}, err
		}
		estimate = estimate.Or(bound)
	}
	if len(m) == 1 {
		return estimate, nil
	}
	others, err := s.EstimateSeen(slices.Concat(m[:index], m[index+1:]), w)
	if err != nil {
		return Estimate{}, err
	}
	return estimate.And(others).AsUpperBound(), nil
}

// estimateGeofenceDays is EstimateDays for a match that only names geofences.
func (s *segmentEvaluator) estimateGeofenceDays(names []string, w schema.Window) (CountEstimate, error) {
	cover, err := s.findGeofenceCover(names, w)
	if err != nil {
		return nil, err
	}
	_, isExact := s.findInnerWindow(cover.inside.isLinked, w)
	innerDays, _ := s.findDays(w)
	var lower, upper bitSlicedCounter
	possibleByDay := map[schema.Day][]*roaring.Bitmap{}
	for i, c := range append([]condition{cover.inside}, cover.undecided...) {
		daily, err := s.readDailyBitmaps(&c, w)
		if err != nil {
			return nil, err
		}
		for day, entities := range daily {
			if possibleByDay[day] = append(possibleByDay[day], entities); i == 0 && (isExact || innerDays.Contains(day)) {
				lower.add(entities)
			}
		}
	}
	for _, sets := range possibleByDay {
		upper.add(roaring.FastOr(sets...))
	}
	return func(n int) Estimate {
		if n <= 0 {
			return NewConstantEstimate(true)
		}
		return Estimate{lower.selectAtLeast(n), upper.selectAtLeast(n)}
	}, nil
}

func (s *segmentEvaluator) findGeofenceCover(names []string, w schema.Window) (*geofenceCover, error) {
	catalog, err := s.Geofences.GetCatalog(s.ctx, s.st)
	if err != nil {
		return nil, err
	}
	isPlaceLinked, placeErr := s.usesPostings(schema.PlaceName)
	isDistrictLinked, districtErr := s.usesPostings(schema.DistrictName)
	var inside, boundary, districts []bitmap.Key
	var occupied []schema.Place
	isComplete := true
	for _, name := range names {
		shape, err := catalog.GetShape(s.ctx, name)
		if errors.Is(err, geofence.ErrNotFound) {
			s.addWarning("no geofence %.150q was found", name)
			continue
		} else if err != nil {
			return nil, err
		}
		candidates, isListed := shape.ListDistricts(maxListedDistricts)
		if !isListed && (districtErr != nil || isDistrictLinked) {
			candidates, isListed = shape.ListDistricts(maxSegmentKeys / 1000)
		} else if !isListed {
			if occupied == nil {
				occupied, err = s.listOccupiedDistricts(w)
			}
			if candidates, isListed = occupied, occupied != nil; err != nil && !errors.Is(err, bitmap.ErrTooManyValues) {
				return nil, err
			}
		}
		isComplete = isComplete && isListed
		for _, district := range candidates {
			if err := s.ctx.Err(); err != nil {
				return nil, err
			}
			insidePlaces, boundaryPlaces := shape.ClassifyPlaces(district)
			switch count := len(insidePlaces) + len(boundaryPlaces); {
			case count == 0:
			case placeErr == nil && s.placeCount+count <= maxSegmentKeys:
				s.placeCount += count
				inside, boundary = appendPlaceKeys(inside, insidePlaces), appendPlaceKeys(boundary, boundaryPlaces)
			case districtErr == nil:
				districts = append(districts, bitmap.NewKey(schema.DistrictName, district.DistrictValue()))
			default:
				isComplete = false
			}
		}
	}
	cover := &geofenceCover{newKeyCondition(isPlaceLinked, inside), []condition{newKeyCondition(isPlaceLinked, boundary), newKeyCondition(isDistrictLinked, districts)}}
	if !isComplete {
		cover.undecided = []condition{newActivityCondition()}
	}
	return cover, nil
}

func appendPlaceKeys(keys []bitmap.Key, places []schema.Place) []bitmap.Key {
	for _, place := range places {
		keys = append(keys, bitmap.NewKey(schema.PlaceName, place.Value()))
	}
	return keys
}

// newKeyCondition sorts and deduplicates keys in place.
func newKeyCondition(isLinked bool, keys []bitmap.Key) condition {
	slices.Sort(keys)
	return condition{isLinked, []alternative{{keys: slices.Compact(keys)}}}
}

// listOccupiedDistricts returns the districts that have events on the days of w, those with the most entities first, where looking up
// places saves the most scanning. The result is nil only with an error.
func (s *segmentEvaluator) listOccupiedDistricts(w schema.Window) ([]schema.Place, error) {
	_, days := s.findDays(w)
	if days.From >= days.To {
		return []schema.Place{}, nil
	}
	live, err := s.index.ReadLiveEntities(s.ctx, s.st, days)
	if err != nil {
		return nil, err
	}
	shares, err := s.index.ComputeBreakdown(s.ctx, s.st, schema.DistrictName, days, live)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(shares, func(a, b bitmap.Share) int { return cmp.Or(cmp.Compare(b.Count, a.Count), a.Value.Compare(b.Value)) })
	districts := make([]schema.Place, len(shares))
	for i, share := range shares {
		districts[i] = schema.Place(share.Value.Int)
	}
	return districts, nil
}
