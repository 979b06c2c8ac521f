//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/mmcloughlin/geohash"

	"spoor/app/demo/city"
)

func (en *environment) writeFile(name string, fill func(*bufio.Writer)) error {
	file, err := os.Create(en.path(name))
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 1<<20)
	fill(w)
	return errors.Join(w.Flush(), file.Close())
}

func forEachLine(path string, visit func([]byte)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		visit(lines.Bytes())
	}
	return errors.Join(lines.Err(), file.Close())
}

// transformFile converts the lines of the input file from, and writes the output file to.
func (en *environment) transformFile(from, to string, transform func(w *bufio.Writer, line []byte)) error {
	var readErr error
	err := en.writeFile(to, func(w *bufio.Writer) { readErr = forEachLine(en.path(from), func(line []byte) { transform(w, line) }) })
	return errors.Join(readErr, err)
}

// shape describes how a workload differs from the default city.
type shape struct {
	options func(*city.Options)
	event   func(w *bufio.Writer, line []byte) // an optional encoder that writes each event in another form
}

// writeFiles writes wifi.csv, cells.csv, events.jsonl, and more.jsonl with about 1,000 further events.
func (sh shape) writeFiles(s *environment) error {
	o := city.DefaultOptions(s.Events, s.Seed)
	if sh.options != nil {
		sh.options(&o)
	}
	c := city.New(o)
	events := func(w *bufio.Writer) { c.WriteEvents(w, bufio.NewWriter(io.Discard)) }
	err := errors.Join(s.writeFile("wifi.csv", c.WriteWiFi), s.writeFile("cells.csv", c.WriteCellTowers), s.writeFile("events.jsonl", events))
	c.Events, c.Start, c.Days = 1000, c.Start.AddDate(0, 0, c.Days), 1
	err = errors.Join(err, s.writeFile("more.jsonl", events))
	if sh.event != nil {
		err = errors.Join(err, os.Rename(s.path("events.jsonl"), s.path("default.jsonl")), s.transformFile("default.jsonl", "events.jsonl", sh.event))
	}
	return errors.Join(err, s.sampleEvents(o.Events))
}

// sampleEvents counts the events, and selects about 100 with WiFi and GPS as request parameters.
func (en *environment) sampleEvents(events int) error {
	var selected []event
	var decodeErr error
	err := forEachLine(en.path("events.jsonl"), func(line []byte) {
		if en.records++; en.records > len(selected)*events/100 && bytes.Contains(line, []byte(`"position"`)) && bytes.Contains(line, []byte(`"bssid"`)) {
			var e event
			decodeErr = errors.Join(decodeErr, json.Unmarshal(line, &e))
			selected, en.devices = append(selected, e), append(en.devices, e.Device)
		}
	})
	if err := errors.Join(err, decodeErr); err != nil {
		return err
	}
	slices.Sort(en.devices)
	en.devices = slices.Compact(en.devices)
	for _, e := range selected {
		c, at := e.Cell[0], e.Position
		en.samples = append(en.samples, strings.NewReplacer(
			"{device}", e.Device, "{devices}", `["`+strings.Join(en.devices[:min(50, len(en.devices))], `","`)+`"]`, "{app}", e.App,
			"{wifi}", e.WiFi[0].BSSID, "{cell}", fmt.Sprintf("%s-%d-%d-%d-%d", c.Radio, c.MCC, c.MNC, c.Area, c.Cell),
			"{tower}", fmt.Sprintf(`{"radioType":%q,"mobileCountryCode":%d,"mobileNetworkCode":%d,"locationAreaCode":%d,"cellId":%d}`, c.Radio, c.MCC, c.MNC, c.Area, c.Cell),
			"{place}", geohash.EncodeWithPrecision(at.Lat, at.Lon, 7), "{point}", fmt.Sprintf("%f, %f", at.Lat, at.Lon)))
	}
	return nil
}

// useSingleTower puts every event on the same cell tower.
func useSingleTower(w *bufio.Writer, line []byte) {
	before, remaining, _ := bytes.Cut(line, []byte(`"mnc":`))
	_, after, _ := bytes.Cut(remaining, []byte(`"rssi":`))
	fmt.Fprintf(w, `%s"mnc":0,"area":4068,"cell":20002628,"rssi":%s`+"\n", before, after)
}

// addFreeFormFields adds 40 fields, of 2,000 names and several types. A duplicate event gets the same ones.
func addFreeFormFields(w *bufio.Writer, line []byte) {
	r := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE(line)), 0))
	fmt.Fprintf(w, "%s", line[:len(line)-1])
	forms := [...]string{`,"n%d":%d`, `,"s%d":"text %x"`, `,"o%d":{"depth":%d.5}`, `,"l%d":["a","b%d"]`}
	for i := range 40 {
		fmt.Fprintf(w, forms[i%len(forms)], i*50+r.IntN(50), r.IntN(1000))
	}
	fmt.Fprintln(w, "}")
}

const startMillis = 1772323200000 // 2026-03-01, in milliseconds

// computeLevel returns a smooth signal with up to 7 mm of noise, which limits compression. It matches telemetry_clickhouse.py.
func computeLevel(i int) float64 {
	noise := crc32.ChecksumIEEE(strconv.AppendInt(nil, int64(i), 10)) % 251 % 8
	return (math.Round(2000+1000*math.Sin(float64(i)/5000)) + float64(noise)) / 1000
}

// writeReadings writes a station that reports every millisecond, a low-rate station, and 1,000 stations in line protocol.
func writeReadings(s *environment) error {
	s.records, s.samples = s.Readings, []*strings.Replacer{strings.NewReplacer()}
	station := func(name string, readings, step int) func(*bufio.Writer) {
		return func(w *bufio.Writer) {
			for i := range readings {
				fmt.Fprintf(w, `{"station":%q,"time":%d,"level":%g}`+"\n", name, startMillis+i*step, computeLevel(i))
			}
		}
	}
	return errors.Join(s.writeFile("events.jsonl", station("hot", s.Readings, 1)), s.writeFile("more.jsonl", station("quiet", 1000, 60000)),
		s.writeFile("fleet.lines", func(w *bufio.Writer) {
			for i := range s.Readings / 2 {
				fmt.Fprintf(w, "water,station=gate-%d level=%g %d000000\n", i%1000, computeLevel(i), startMillis+i/1000*1000)
			}
		}))
}
