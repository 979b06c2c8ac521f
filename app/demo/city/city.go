// Package city generates synthetic devices, their events and a location library, for the demo, tests and benchmarks.
package city

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Options configure the generator. The tags make them command-line flags.
type Options struct {
	Events  int       `default:"2000000" help:"Approximate number of distinct events."`
	Devices int       `help:"Devices; by default, one for each 100 events."`
	Start   time.Time `default:"2026-03-01T00:00:00Z" help:"Start time. Devices keep their daily schedule in its time zone."`
	End     time.Time `help:"If set, later events are omitted."`
	Days    int       `default:"30" help:"Days covered."`
	Burst   float64   `default:"5" help:"Mean events in an upload; 1 interleaves all devices."`
	Late    float64   `default:"0.05" help:"Fraction of uploads that arrive up to 7 days late."`
	Twice   float64   `default:"0.01" help:"Fraction of uploads that are delivered twice."`
	Seed    uint64    `default:"1" help:"Random seed."`
}

// DefaultOptions returns the options for eventCount events over 30 days.
func DefaultOptions(eventCount int, seed uint64) Options {
	return Options{Events: eventCount, Start: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), Days: 30, Burst: 5, Late: 0.05, Twice: 0.01, Seed: seed}
}

const (
	originLat, originLon = 39.70, 116.10
	metresPerDegree      = 111_320.0
	citySizeMetres       = 50_000.0 // the side length of the square city
	towerSpacing         = 700.0
	towersPerSide        = 72
	dayMillis            = 86_400_000
)

type point struct{ x, y float64 } // an offset in metres east and north of the origin

func (p point) toLatLon() (lat, lon float64) {
	return originLat + p.y/metresPerDegree, originLon + p.x/(metresPerDegree*math.Cos(originLat*math.Pi/180))
}

func (p point) addJitter(r *rand.Rand, sigma float64) point {
	return point{p.x + r.NormFloat64()*sigma, p.y + r.NormFloat64()*sigma}
}

func (p point) computeDistance(q point) float64 { return math.Hypot(p.x-q.x, p.y-q.y) }

type accessPoint struct {
	bssid    string
	position point
}

type venue struct {
	position     point
	accessPoints []accessPoint
}

type device struct {
	id, attributesJSON   string
	mnc                  int
	homeVenue, workVenue int
}

// upload is one batch of events from one device at one venue.
type upload struct {
	sendTime, arrivalTime int64 // times in milliseconds since the start of the data
	seed                  uint64
	deviceIndex           int
}

// City is a set of generated devices and venues.
type City struct {
	Options
	random  *rand.Rand
	venues  []venue
	devices []device
}

// sampleSkewed returns a random integer in [0,n), strongly biased towards 0.
func sampleSkewed(r *rand.Rand, n int) int { return int(math.Pow(r.Float64(), 3) * float64(n)) }

func generateUUID(r *rand.Rand) string {
	a, b := r.Uint64(), r.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>48&0x3fff|0x8000, b&(1<<48-1))
}

// New generates the venues and devices. Output is deterministic for the same options and call order.
func New(o Options) *City {
	if o.Devices == 0 {
		o.Devices = max(o.Events/100, 10)
	}
	r := rand.New(rand.NewPCG(o.Seed, 0))
	c := &City{Options: o, random: r, venues: make([]venue, 2*o.Devices), devices: make([]device, o.Devices)}
	for i := range c.venues {
		v := &c.venues[i]
		v.position = point{r.Float64() * citySizeMetres, r.Float64() * citySizeMetres}
		for range 2 + r.IntN(7) {
			m := r.Uint64()
			bssid := fmt.Sprintf("%02x:%02x:%02x:%02x:%02x:%02x", byte(m)&0xfc, byte(m>>8), byte(m>>16), byte(m>>24), byte(m>>32), byte(m>>40))
			v.accessPoints = append(v.accessPoints, accessPoint{bssid, v.position.addJitter(r, 30)})
		}
	}
	brands := []string{"xiaomi", "huawei", "apple", "oppo", "vivo", "samsung", "honor", "oneplus", "meizu", "sony"}
	screens := []string{"1080x2400", "1170x2532", "1440x3200", "720x1600", "1290x2796"}
	for i := range c.devices {
		brand, system := brands[sampleSkewed(r, len(brands))], "android"
		if brand == "apple" {
			system = "ios"
		}
		model := sampleSkewed(r, 40)
		attributesJSON := fmt.Sprintf(`"os":%q,"os_version":"%d.%d","brand":%q,"model":"%s-%d","screen":%q`,
			system, 17-sampleSkewed(r, 7), r.IntN(3), brand, brand, model, screens[model%len(screens)])
		c.devices[i] = device{generateUUID(r), attributesJSON, sampleSkewed(r, 3), r.IntN(len(c.venues)), sampleSkewed(r, len(c.venues))}
	}
	return c
}

// WriteWiFi writes 80% of the access points as CSV, with a position error of about 10 m.
func (c *City) WriteWiFi(w *bufio.Writer) {
	r := c.random
	fmt.Fprintln(w, "bssid,lat,lon,radius")
	for _, v := range c.venues {
		for _, ap := range v.accessPoints {
			if r.Float64() < 0.8 {
				lat, lon := ap.position.addJitter(r, 10).toLatLon()
				fmt.Fprintf(w, "%s,%.6f,%.6f,%d\n", ap.bssid, lat, lon, 40+r.IntN(60))
			}
		}
	}
}

func getCellTower(col, row int) (area, cell int, at point) {
	return 4000 + col/8*16 + row/8, 20_000_000 + col*towersPerSide + row, point{float64(col) * towerSpacing, float64(row) * towerSpacing}
}

// WriteCellTowers writes 95% of the cell towers as CSV, with OpenCelliD's columns.
func (c *City) WriteCellTowers(w *bufio.Writer) {
	r := c.random
	fmt.Fprint(w, "radio,mcc,net,area,cell,unit,lon,lat,range,samples,changeable,created,updated,averageSignal\n")
	for mnc := range 3 {
		for i := range towersPerSide * towersPerSide {
			if r.Float64() < 0.95 {
				area, cell, at := getCellTower(i/towersPerSide, i%towersPerSide)
				lat, lon := at.addJitter(r, 80).toLatLon()
				fmt.Fprintf(w, "LTE,460,%d,%d,%d,,%.6f,%.6f,%d,%d,1,1700000000,1770000000,\n", mnc, area, cell, lon, lat, 600+r.IntN(600), 5+r.IntN(500))
			}
		}
	}
}

// WriteEvents writes JSON Lines in arrival order, with late events and duplicates. It writes to groundTruth the true positions of a sample
// of the events that have no position.
func (c *City) WriteEvents(w, groundTruth *bufio.Writer) {
	fmt.Fprintln(groundTruth, "id,device,lat,lon")
	for _, u := range c.scheduleUploads() {
		c.writeUpload(w, groundTruth, u)
	}
}

func (c *City) scheduleUploads() []upload {
	r := c.random
	var uploads []upload
	for range int(float64(c.Events) / c.Burst) {
		u := upload{sendTime: r.Int64N(int64(c.Days) * dayMillis), seed: r.Uint64()}
		u.deviceIndex = int(math.Pow(r.Float64(), 1.5) * float64(c.Devices))
		u.arrivalTime = u.sendTime
		if r.Float64() < c.Late {
			u.arrivalTime += r.Int64N(7 * dayMillis)
		}
		uploads = append(uploads, u)
		if r.Float64() < c.Twice {
			u.arrivalTime += r.Int64N(dayMillis)
			uploads = append(uploads, u)
		}
	}
	slices.SortStableFunc(uploads, func(a, b upload) int { return int(a.arrivalTime - b.arrivalTime) })
	return uploads
}

var (
	eventNames = []string{"page_view", "tap", "launch", "search", "ad_view", "share", "add_to_cart", "login", "purchase", "crash"}
	activities = []string{"still", "walking", "in_vehicle", "running", "cycling"}
)

// writeUpload uses only u.seed for randomness, so a redelivery is identical.
func (c *City) writeUpload(w, groundTruth *bufio.Writer, u upload) {
	r := rand.New(rand.NewPCG(u.seed, 1))
	d := c.devices[u.deviceIndex]
	v := c.chooseVenue(r, &d, c.Start.Add(time.Duration(u.sendTime)*time.Millisecond))
	position, hasGPS, hasWiFiScan := v.position.addJitter(r, 15), r.Float64() < 0.3, r.Float64() < 0.75
	network := "cellular"
	if hasWiFiScan && r.Float64() < 0.8 {
		network = "wifi"
	}
	shared := fmt.Sprintf(`"app":"com.example.app%d","session":"%016x","activity":%q,%s,"network":%q`,
		sampleSkewed(r, 500), r.Uint64(), activities[sampleSkewed(r, len(activities))], d.attributesJSON, network)
	nearest := func(m float64) int { return min(max(int(m/towerSpacing+0.5), 0), towersPerSide-1) }
	area, cell, towerPosition := getCellTower(nearest(position.x), nearest(position.y))

	for at := u.sendTime; c.End.IsZero() || at < c.End.Sub(c.Start).Milliseconds(); at += 500 + r.Int64N(40_000) {
		id, name := generateUUID(r), eventNames[sampleSkewed(r, len(eventNames))]
		timestamp := c.Start.Add(time.Duration(at) * time.Millisecond).UTC().Format("2006-01-02T15:04:05.000Z")
		fmt.Fprintf(w, `{"id":%q,"time":%q,"device":%q,"event":%q,%s,"battery":%d`, id, timestamp, d.id, name, shared, 5+r.IntN(96))
		if name == "purchase" {
			fmt.Fprintf(w, `,"amount":%.2f`, 1+r.ExpFloat64()*40)
		}
		if hasWiFiScan {
			var seen []string
			for _, ap := range v.accessPoints {
				if rssi := -35 - 25*math.Log10(1+position.computeDistance(ap.position)) + r.NormFloat64()*4; rssi > -80 {
					seen = append(seen, fmt.Sprintf(`{"bssid":%q,"rssi":%.0f}`, ap.bssid, rssi))
				}
			}
			fmt.Fprintf(w, `,"wifi":[%s]`, strings.Join(seen, ","))
		}
		fmt.Fprintf(w, `,"cell":[{"radio":"lte","mcc":460,"mnc":%d,"area":%d,"cell":%d,"rssi":%.0f}]`,
			d.mnc, area, cell, -60-15*math.Log10(1+position.computeDistance(towerPosition))+r.NormFloat64()*3)
		if hasGPS {
			lat, lon := position.addJitter(r, 5).toLatLon()
			fmt.Fprintf(w, `,"position":{"lat":%.6f,"lon":%.6f,"accuracy":%d}`, lat, lon, 4+r.IntN(16))
		} else if u.seed%100 == 0 {
			lat, lon := position.toLatLon()
			fmt.Fprintf(groundTruth, "%s,%s,%.6f,%.6f\n", id, d.id, lat, lon)
		}
		fmt.Fprint(w, "}\n")
		if r.Float64() < 1/c.Burst {
			return
		}
	}
}

func captureOutput(write func(*bufio.Writer)) []byte {
	var out bytes.Buffer
	w := bufio.NewWriter(&out)
	write(w)
	_ = w.Flush() // writing to memory cannot fail
	return out.Bytes()
}

// GenerateFiles returns the location library's two CSV files and the events.
func (c *City) GenerateFiles() (wifi, cells, events []byte) {
	return captureOutput(c.WriteWiFi), captureOutput(c.WriteCellTowers), captureOutput(func(w *bufio.Writer) { c.WriteEvents(w, bufio.NewWriter(io.Discard)) })
}
