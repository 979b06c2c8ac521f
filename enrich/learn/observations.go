package learn

import (
	"context"
	"unsafe"

	"spoor/enrich"
	"spoor/enrich/internal/coverage"
	"spoor/enrich/internal/geo"
	"spoor/schema"
)

// Observations aggregates station observations for Apply. Its size grows with the number of stations, not events. The zero value is usable,
// and it is not safe for concurrent use.
type Observations struct {
	// Operation selects how Apply uses the observations. Zero means Merge.
	Operation Operation

	// inputs, if not nil, records each station's observations in the order of Add.
	inputs map[enrich.Key][]coverage.Tile

	stations map[enrich.Key]*coverage.History
	// recentStations is a direct-mapped cache in front of stations, since consecutive events usually observe the same stations.
	recentStations [256]struct {
		key        enrich.Key
		getHistory *coverage.History
	}
	bytes int
}

// HasObservations reports whether Add could use e.
func HasObservations(e *schema.Event) bool {
	if e.Position.Source == schema.FromGPS {
		return len(e.WiFi)+len(e.Cells) > 0
	}
	return enrich.HasOptOut(e)
}

// Add adds e's observations and retains no reference to e. Sums are not idempotent, so an event must never be added twice. Positions
// require an accurate GPS fix; opt-outs do not.
func (o *Observations) Add(e *schema.Event) {
	for i := range e.WiFi {
		if w := &e.WiFi[i]; w.SSID != "" && o.Operation <= Merge && coverage.IsOptOutSSID(w.SSID) {
			o.getHistory(enrich.WiFiKey(w.BSSID)).OptOut()
		}
	}
	if e.Position.Source != schema.FromGPS || len(e.WiFi)+len(e.Cells) == 0 {
		return
	}
	tile := coverage.NewTile(geo.FromPosition(&e.Position), coverage.ToHour(e.Time), coverage.NewDeviceFilter(e.Entity))
	if e.Position.Radius() <= enrich.WiFi.Params().MaxGPSRadius {
		for i := range e.WiFi {
			o.addTile(enrich.WiFiKey(e.WiFi[i].BSSID), tile.WithRSSI(e.WiFi[i].RSSI))
		}
	}
	if e.Position.Radius() <= enrich.Cell.Params().MaxGPSRadius {
		for i := range e.Cells {
			c := &e.Cells[i]
			o.addTile(enrich.CellKey(c.CellID), tile.WithRSSI(c.RSSI))
			o.addTile(enrich.AreaKey(c.CellID), tile)
			if c.Radio == schema.LTE {
				o.addTile(enrich.SiteKey(c.CellID), tile)
			}
		}
	}
}

func (o *Observations) addTile(key enrich.Key, t coverage.Tile) {
	if o.inputs != nil {
		o.inputs[key] = append(o.inputs[key], t)
	}
	h := o.getHistory(key)
	before := h.TileCapacity()
	h.Add(&t)
	o.bytes += (h.TileCapacity() - before) * int(unsafe.Sizeof(t))
}

func (o *Observations) getHistory(key enrich.Key) *coverage.History {
	recent := &o.recentStations[key.Hash()>>56]
	if recent.key == key {
		return recent.getHistory
	}
	h := o.stations[key]
	if h == nil {
		if o.stations == nil {
			o.stations = map[enrich.Key]*coverage.History{}
		}
		h = new(coverage.History)
		o.stations[key] = h
		o.bytes += int(unsafe.Sizeof(*h) + 3*unsafe.Sizeof(key))
	}
	recent.key, recent.getHistory = key, h
	return h
}

// Bytes estimates the memory in use, which Drain releases.
func (o *Observations) Bytes() int { return o.bytes }

// Chunk is an encoded subset of one shard's observations.
type Chunk struct {
	Shard int
	Data  []byte
}

// maxChunkBytes keeps a chunk within the cell size limit of every store.
const maxChunkBytes = 96 << 10

// Drain encodes the observations as chunks of at most 100 KB, and resets o. A station's shard depends only on its key and shards.
func (o *Observations) Drain(shards int) []Chunk {
	var chunks []Chunk
	pending := make([][]byte, shards)
	for key, h := range o.stations {
		shard := int(key.Hash() >> 32 % uint64(shards))
		if pending[shard] == nil {
			pending[shard] = []byte{byte(max(o.Operation, Merge))}
		}
		if pending[shard] = h.Append(key.Append(pending[shard])); len(pending[shard]) > maxChunkBytes-2*enrich.MaxLearnedBytes {
			chunks, pending[shard] = append(chunks, Chunk{shard, pending[shard]}), nil
		}
	}
	for shard, data := range pending {
		if data != nil {
			chunks = append(chunks, Chunk{shard, data})
		}
	}
	*o = Observations{Operation: o.Operation}
	return chunks
}

// SurveyLog collects the rows of a survey log. Applying it skips rows that an earlier import of the log applied.
type SurveyLog struct{ observations Observations }

// NewSurveyLog returns an empty SurveyLog.
func NewSurveyLog() *SurveyLog {
	return &SurveyLog{Observations{inputs: map[enrich.Key][]coverage.Tile{}}}
}

// Add adds one row, as an event.
func (s *SurveyLog) Add(e *schema.Event) { s.observations.Add(e) }

// Apply writes the rows to lib. It may be called once.
func (s *SurveyLog) Apply(ctx context.Context, lib enrich.Library) error {
	l := learner{lib: lib, logInputs: s.observations.inputs}
	var encoded [][]byte
	for _, chunk := range s.observations.Drain(1) {
		encoded = append(encoded, chunk.Data)
	}
	_, err := l.applyChunks(ctx, encoded)
	return err
}
