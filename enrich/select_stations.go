package enrich

import (
	"cmp"
	"math"
	"slices"

	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

func (i Imported) toFootprint() coverage.Footprint {
	return coverage.Footprint{Centre: geo.Point{Lat: i.Lat, Lon: i.Lon}, Radius: float32(i.Radius)}
}

// HasSameFootprint reports whether s and other, which are versions of one station, give Fill the same footprint.
func (s *Station) HasSameFootprint(other *Station) bool {
	a, _, errA := resolveFootprint(s)
	b, _, errB := resolveFootprint(other)
	return errA == nil && errB == nil && a == b
}

// resolveFootprint selects between the imported and learned footprints of s. useTiles reports whether its tiles are usable.
func resolveFootprint(s *Station) (best coverage.Footprint, useTiles bool, err error) {
	if s.Imported.OptedOut {
		return coverage.Footprint{}, false, nil
	}
	imported := s.Imported.toFootprint()
	if len(s.Learned) == 0 {
		return imported, false, nil
	}
	learned, err := coverage.DecodeHeader(s.Learned)
	switch {
	case err != nil || learned.Status == coverage.Moving || learned.Status == coverage.OptedOut:
		return coverage.Footprint{}, false, err
	case learned.Status == coverage.Conflicting:
		return imported, false, nil
	case imported.Radius == 0:
		return learned.Footprint, true, nil
	}
	overlaps := imported.Overlaps(&learned.Footprint, geo.NewProjection(imported.Centre), s.Key.Kind().Params().MaxGap)
	switch {
	case !overlaps && !learned.Confirmed:
		return imported, false, nil // an import takes precedence over a single device
	case overlaps && imported.Radius < learned.Footprint.Radius:
		return imported, true, nil
	}
	return learned.Footprint, true, nil
}

type observedStation struct {
	key Key
	coverage.Footprint
	rssi  int16
	index uint8 // the station's bit index in Position.Used, or 64 for none
}

func appendStation(dst []observedStation, key Key, rssi int16, index int) []observedStation {
	dst = append(dst, observedStation{})
	h := &dst[len(dst)-1] // assigning in place is much faster than copying the struct
	h.key, h.rssi, h.index = key, rssi, uint8(min(index, 64))
	return dst
}

// getSignalLevel returns rssi clamped to the range minRSSI to maxRSSI, or the kind's default if rssi is invalid.
func (s *observedStation) getSignalLevel() int16 {
	if !coverage.IsValidRSSI(s.rssi) {
		return s.key.Kind().Params().DefaultRSSI
	}
	return min(max(s.rssi, minRSSI), maxRSSI)
}

// compareBySignal is a total order, strongest first, so that results are independent of input order.
func compareBySignal(a, b observedStation) int {
	return cmp.Or(cmp.Compare(b.getSignalLevel(), a.getSignalLevel()), a.key.Compare(b.key), cmp.Compare(b.rssi, a.rssi))
}

// appendObservedStations appends e's access points and cell towers, except those that opted out.
func appendObservedStations(dst []observedStation, e *schema.Event) []observedStation {
	for i := range e.WiFi {
		if w := &e.WiFi[i]; w.SSID == "" || !coverage.IsOptOutSSID(w.SSID) {
			dst = appendStation(dst, WiFiKey(w.BSSID), w.RSSI, i)
		}
	}
	for i := range e.Cells {
		dst = appendStation(dst, CellKey(e.Cells[i].CellID), e.Cells[i].RSSI, len(e.WiFi)+i)
	}
	return dst
}

// appendFallbacks appends the area and any site of a cell.
func appendFallbacks(dst []observedStation, cell observedStation) []observedStation {
	id := cell.key.CellID()
	if dst = appendStation(dst, AreaKey(id), cell.rssi, int(cell.index)); id.Radio == schema.LTE {
		dst = appendStation(dst, SiteKey(id), cell.rssi, int(cell.index))
	}
	return dst
}

// selection is the stations that locate an event: all of one kind, with overlapping footprints.
type selection struct {
	selectedStations []observedStation
	projection       geo.Projection // the local projection, centred on the strongest station
	ambiguity        float64        // distance in metres to a cluster with equal votes
}

// selectStations selects the stations that locate an event at eventHour. It reorders stations.
func selectStations(stations []observedStation, eventHour coverage.Hour) selection {
	usable := partitionStations(stations, func(h *observedStation) bool { return h.IsUsableAt(eventHour) })
	if len(usable) == 0 {
		return selection{}
	}
	kind := findFinestKind(usable)
	group := partitionStations(usable, func(h *observedStation) bool { return h.key.Kind() == kind })
	cells := partitionStations(usable[len(group):], func(h *observedStation) bool { return h.key.Kind() == Cell })

	anchor := &group[0]
	for i := 1; i < len(group); i++ {
		if h := &group[i]; h.getSignalLevel() > anchor.getSignalLevel() || h.getSignalLevel() == anchor.getSignalLevel() && h.key.Compare(anchor.key) < 0 {
			anchor = h
		}
	}
	selected := selection{selectedStations: group, projection: geo.NewProjection(anchor.Centre)}
	if countOverlapping(&anchor.Footprint, group, selected.projection, kind) < len(group) {
		selected = selectLargestCluster(group, cells, kind)
	}
	// Access points are relocated more often than cell towers, so a cell tower overrides a single access point.
	if len(selected.selectedStations) == 1 && len(cells) > 0 && countOverlapping(&selected.selectedStations[0].Footprint, cells, selected.projection, Cell) == 0 {
		return selectStations(cells, eventHour)
	}
	return selected
}

// partitionStations moves the stations that satisfy predicate to the front, and returns them.
func partitionStations(stations []observedStation, predicate func(*observedStation) bool) []observedStation {
	n := 0
	for i := range stations {
		if predicate(&stations[i]) {
			if i != n {
				stations[n], stations[i] = stations[i], stations[n]
			}
			n++
		}
	}
	return stations[:n]
}

func findFinestKind(usable []observedStation) Kind {
	kind := Area
	for i := range usable {
		kind = min(kind, usable[i].key.Kind())
	}
	if kind < Site {
		return kind
	}
	// Some networks do not number cells by site, so a derived site can be wider than an area.
	return slices.MinFunc(usable, func(a, b observedStation) int {
		return cmp.Or(cmp.Compare(a.Radius, b.Radius), a.key.Compare(b.key))
	}).key.Kind()
}

// countOverlapping counts the stations of the given kind whose footprints overlap s.
func countOverlapping(s *coverage.Footprint, stations []observedStation, projection geo.Projection, kind Kind) (n int) {
	origin, reach := projection.Project(s.Centre), float64(s.Radius)+kind.Params().MaxGap
	for i := range stations {
		if origin.SquaredDistanceTo(projection.Project(stations[i].Centre)) <= geo.Square(reach+float64(stations[i].Radius)) {
			n++
		}
	}
	return n
}

// selectLargestCluster keeps the largest set of overlapping stations; an overlapping cell tower adds 1.5 votes. Only the 32 strongest are
// tried as centres, to bound the cost.
func selectLargestCluster(group, cells []observedStation, kind Kind) selection {
	slices.SortFunc(group, compareBySignal)
	var best observedStation
	var selected selection
	maxVotes := 0
	for _, centre := range group[:min(len(group), 32)] {
		projection := geo.NewProjection(centre.Centre)
		votes := 2*countOverlapping(&centre.Footprint, group, projection, kind) + 3*min(countOverlapping(&centre.Footprint, cells, projection, Cell), 1)
		switch {
		case votes > maxVotes:
			best, maxVotes, selected = centre, votes, selection{projection: projection}
		case votes == maxVotes && !best.Overlaps(&centre.Footprint, selected.projection, kind.Params().MaxGap):
			selected.ambiguity = max(selected.ambiguity, best.Centre.DistanceTo(centre.Centre)+float64(centre.Radius))
		}
	}
	selected.selectedStations = partitionStations(group, func(h *observedStation) bool {
		return best.Overlaps(&h.Footprint, selected.projection, kind.Params().MaxGap)
	})
	return selected
}

const minRSSI, maxRSSI = -120, -30

// amplitudes holds the weight of each signal level, indexed from minRSSI.
var amplitudes = func() (table [maxRSSI - minRSSI + 1]int64) {
	for i := range table {
		table[i] = int64(8 * math.Pow(10, float64(i)/20))
	}
	return table
}()

// computeCentroid returns the signal-weighted mean of c.used, and a radius. It sums integers, since a float sum depends on order.
func (s *selection) computeCentroid() (at geo.Point, radius float64) {
	if len(s.selectedStations) == 1 {
		return s.selectedStations[0].Centre, max(float64(s.selectedStations[0].Radius), s.ambiguity)
	}
	const parts = 16 // the number of fixed-point units per metre
	var total, x, y, squares int64
	for i := range s.selectedStations {
		h := &s.selectedStations[i]
		w, v := amplitudes[h.getSignalLevel()-minRSSI], s.projection.Project(h.Centre)
		total, x, y = total+w, x+w*int64(v.X*parts), y+w*int64(v.Y*parts)
		squares += w * int64(min(v.SquaredDistanceTo(geo.Vec{})+geo.Square(float64(h.Radius))/4, 1<<35))
	}
	inverseTotal := 1 / float64(total)
	mean := geo.Vec{X: float64(x) * inverseTotal / parts, Y: float64(y) * inverseTotal / parts}
	variance := float64(squares)*inverseTotal - mean.SquaredDistanceTo(geo.Vec{})
	return s.projection.Unproject(mean), max(2*math.Sqrt(max(variance, 0)), s.ambiguity)
}

// computePosition returns the uncalibrated centroid, or no position if no station is selected.
func (s *selection) computePosition() schema.Position {
	if len(s.selectedStations) == 0 {
		return schema.Position{}
	}
	at, radius := s.computeCentroid()
	return newPosition(at, radius, s.getParams().Source, s.computeUsedMask())
}

func (s *selection) getParams() *coverage.StationParams {
	return s.selectedStations[0].key.Kind().Params()
}

func (s *selection) computeUsedMask() (used uint64) {
	for i := range s.selectedStations {
		used |= 1 << s.selectedStations[i].index
	}
	return used
}

func newPosition(at geo.Point, radius float64, source schema.Source, used uint64) schema.Position {
	lat, lon := at.Degrees()
	p := schema.NewEstimate(lat, lon, radius, source)
	p.StationMask = used
	return p
}
