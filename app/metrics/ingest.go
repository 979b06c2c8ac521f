package metrics

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"spoor/ingest"
	"spoor/store/journal"
)

// rateWindowSeconds is the length of the sliding window for event rates.
const rateWindowSeconds = 60

// Counts counts events by outcome: Received = Stored + Rejected + Erased. A rejected record counts as one event.
type Counts[N int64 | float64] struct {
	Received N `json:"received"`
	Stored   N `json:"stored"`
	Rejected N `json:"rejected"`
	Erased   N `json:"erased"`
}

func (c *Counts[N]) add(other Counts[N]) {
	c.Received, c.Stored, c.Rejected, c.Erased = c.Received+other.Received, c.Stored+other.Stored, c.Rejected+other.Rejected, c.Erased+other.Erased
}

// ingestStats has a single mutex, so that every snapshot is consistent.
type ingestStats struct {
	sync.Mutex
	total         Counts[int64]
	byReason      [len(rejectionReasons)]int64
	chunkTotals   ingest.ChunkStats // the sum of all chunks' statistics
	secondBuckets [rateWindowSeconds]secondBucket
	// entityCounts has the event counts of currentMinute and of the previous minute.
	currentMinute int64
	entityCounts  [2]map[journal.Key]int
}

type secondBucket struct {
	uptimeSecond int64
	Counts[int64]
}

// rejectionReasons maps error substrings to labels, since the messages contain user input. The first match applies.
var rejectionReasons = [...]struct {
	label      string
	substrings []string
}{
	{"malformed", []string{"not valid JSON", "not a JSON object", "UTF-8", "at column"}},
	{"bad_time", []string{"a time", "the time", "day and month"}},
	{"wrong_clock", []string{"wrong clock"}},
	{"expired", []string{"older than the retention"}},
	{"missing_field", []string{"is missing"}},
	{"over_limit", []string{"larger than", "longer than", "more than"}},
	{"bad_id", []string{"the id ", "must be text or a number"}},
	{"other", nil},
}

func classifyRejection(text string) int {
	for i := range len(rejectionReasons) - 1 {
		if slices.ContainsFunc(rejectionReasons[i].substrings, func(substrings string) bool { return strings.Contains(text, substrings) }) {
			return i
		}
	}
	return len(rejectionReasons) - 1
}

// ObserveChunk counts a committed chunk. It is a callback for ingest.Options.
func (m *Metrics) ObserveChunk(o *ingest.Outcome, s *ingest.ChunkStats) {
	m.visibilityLatency.Observe(time.Since(s.SubmitTime).Seconds())
	m.ingest.addChunk(time.Since(m.startTime), o, s)
}

func (is *ingestStats) addChunk(uptime time.Duration, o *ingest.Outcome, s *ingest.ChunkStats) {
	is.Lock()
	defer is.Unlock()
	counts := Counts[int64]{int64(s.Received), int64(o.Accepted), int64(len(o.Rejected)), int64(o.Erased)}
	is.total.add(counts)
	now := int64(uptime / time.Second)
	if is.secondBuckets[now%rateWindowSeconds].uptimeSecond != now {
		is.secondBuckets[now%rateWindowSeconds] = secondBucket{uptimeSecond: now}
	}
	is.secondBuckets[now%rateWindowSeconds].add(counts)
	for i := range o.Rejected {
		is.byReason[classifyRejection(o.Rejected[i].Reason)]++
	}
	for i, n := range s.BySource {
		is.chunkTotals.BySource[i] += n
	}
	for i, n := range s.ByLateness {
		is.chunkTotals.ByLateness[i] += n
	}
	is.chunkTotals.LatenessSeconds += s.LatenessSeconds
	is.rotateMinuteLocked(uptime)
	for _, load := range s.TopEntities {
		if load.Events > 0 {
			is.addEntityCountLocked(load)
		}
	}
}

func (is *ingestStats) rotateMinuteLocked(uptime time.Duration) {
	switch minute := int64(uptime / time.Minute); {
	case minute == is.currentMinute+1:
		is.currentMinute, is.entityCounts[0], is.entityCounts[1] = minute, nil, is.entityCounts[0]
	case minute > is.currentMinute:
		is.currentMinute, is.entityCounts[0], is.entityCounts[1] = minute, nil, nil
	}
}

// addEntityCountLocked updates a Misra-Gries summary: at maxTrackedEntities, it subtracts the median from every count.
func (is *ingestStats) addEntityCountLocked(load ingest.EntityEventCount) {
	const maxTrackedEntities = 512
	if is.entityCounts[0] == nil {
		is.entityCounts[0] = map[journal.Key]int{}
	}
	entityCounts := is.entityCounts[0]
	if entityCounts[load.Key] += load.Events; len(entityCounts) < maxTrackedEntities {
		return
	}
	median := slices.Sorted(maps.Values(entityCounts))[maxTrackedEntities/2]
	for key := range entityCounts {
		if entityCounts[key] -= median; entityCounts[key] <= 0 {
			delete(entityCounts, key)
		}
	}
}

// HotEntity is one of the entities with the highest recent event rate.
type HotEntity struct {
	Hash      string  `json:"hash" doc:"The entity's keyed hash, as in the audit log."`
	PerSecond float64 `json:"per_second" doc:"A lower bound on events per second, over the last one to two minutes."`
}

func (is *ingestStats) findHotEntitiesLocked(uptime time.Duration) []HotEntity {
	const maxHotEntities = 10
	is.rotateMinuteLocked(uptime)
	elapsed := max(uptime-time.Duration(max(is.currentMinute-1, 0))*time.Minute, time.Second)
	sums := map[journal.Key]int{}
	for _, entityCounts := range is.entityCounts {
		for key, events := range entityCounts {
			sums[key] += events
		}
	}
	hottest := make([]HotEntity, 0, len(sums))
	for key, events := range sums {
		hottest = append(hottest, HotEntity{hex.EncodeToString(key[:]), float64(events) / elapsed.Seconds()})
	}
	slices.SortFunc(hottest, func(a, b HotEntity) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Hash, b.Hash))
	})
	return hottest[:min(len(hottest), maxHotEntities)]
}

func (is *ingestStats) computeRatesLocked(uptime time.Duration) Counts[float64] {
	var sum Counts[int64]
	now := int64(uptime / time.Second)
	for _, s := range is.secondBuckets {
		if s.uptimeSecond > now-rateWindowSeconds {
			sum.add(s.Counts)
		}
	}
	elapsed := max(uptime.Seconds()-float64(max(now-rateWindowSeconds+1, 0)), 1)
	return Counts[float64]{float64(sum.Received) / elapsed, float64(sum.Stored) / elapsed, float64(sum.Rejected) / elapsed, float64(sum.Erased) / elapsed}
}
