package query

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/mmcloughlin/geohash"

	"spoor/schema"
)

// NearbyPlace is a place that has events, near a point.
type NearbyPlace struct {
	Match
	Metres float64 `json:"metres" doc:"The distance from the point to the place's centre."`
}

// parsePoint parses a latitude and a longitude that are separated by a comma or spaces.
func parsePoint(text string) (lat, lon float64, ok bool) {
	fields := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,，;()"'`, r) })
	if len(fields) != 2 {
		return 0, 0, false
	}
	lat, latErr := strconv.ParseFloat(fields[0], 64)
	lon, lonErr := strconv.ParseFloat(fields[1], 64)
	return lat, lon, latErr == nil && lonErr == nil && schema.IsValidCoordinate(lat, lon)
}

// ListNearbyPlaces returns the 5 nearest places with events, of those within 3 geohash cells of the point in text.
// It returns nil if text is not a point.
func (q *Querier) ListNearbyPlaces(ctx context.Context, text string) ([]NearbyPlace, error) {
	const radiusCells, maxPlaces = 3, 5
	st, err := q.journal.State(ctx)
	lat, lon, isPoint := parsePoint(text)
	if err != nil || !isPoint || checkEntityType(st, schema.PlaceName) != nil {
		return nil, err
	}
	box := geohash.BoundingBoxIntWithPrecision(uint64(schema.PlaceAt(lat, lon)), 5*schema.PlaceLength)
	var candidates []NearbyPlace
	for row := -radiusCells; row <= radiusCells; row++ {
		for column := -radiusCells; column <= radiusCells; column++ {
			if cellLat := lat + float64(row)*(box.MaxLat-box.MinLat); math.Abs(cellLat) <= 90 {
				place := schema.PlaceAt(cellLat, math.Mod(lon+float64(column)*(box.MaxLng-box.MinLng)+540, 360)-180)
				centreLat, centreLon := place.Centre()
				candidates = append(candidates, NearbyPlace{Match{schema.PlaceName, place.Value().String()}, math.Round(schema.DistanceMetres(lat, lon, centreLat, centreLon))})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b NearbyPlace) int { return cmp.Compare(a.Metres, b.Metres) })
	places := []NearbyPlace{}
	for _, candidate := range candidates {
		s, err := q.resolveSubject(ctx, Subject{candidate.Type, candidate.ID, schema.UnboundedWindow()})
		if err == nil {
			err = q.checkExists(ctx, s)
		}
		if errors.Is(err, ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		if places = append(places, candidate); len(places) == maxPlaces {
			break
		}
	}
	return places, nil
}
