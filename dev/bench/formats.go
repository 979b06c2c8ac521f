//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
)

// event has most fields of a city event. JSON decoding matches names case-insensitively.
type event struct {
	ID      string `parquet:"id"`
	Time    string `parquet:"time"`
	Device  string `parquet:"device"`
	Event   string `parquet:"event,dict"`
	App     string `parquet:"app,dict"`
	OS      string `parquet:"os,dict"`
	Model   string `parquet:"model,dict"`
	Battery int    `parquet:"battery"`
	WiFi    []struct {
		BSSID string `parquet:"bssid"`
		RSSI  int    `parquet:"rssi"`
	} `parquet:"wifi,list"`
	Cell []struct {
		Radio string `parquet:"radio,dict"`
		MCC   int    `parquet:"mcc"`
		MNC   int    `parquet:"mnc"`
		Area  int    `parquet:"area"`
		Cell  int    `parquet:"cell"`
	} `parquet:"cell,list"`
	Position *struct {
		Lat float64 `parquet:"lat"`
		Lon float64 `parquet:"lon"`
	} `parquet:"position"`
}

// writeFormats writes the default city in every format. CSV and TSV have only its scalar fields.
func writeFormats(s *environment) error {
	if err := (shape{}).writeFiles(s); err != nil {
		return err
	}
	text, err := os.ReadFile(s.path("events.jsonl"))
	if err != nil {
		return err
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	events := make([]event, len(lines))
	for i, line := range lines {
		if err := json.Unmarshal([]byte(line), &events[i]); err != nil {
			return err
		}
	}
	table := func(separator string) func(*bufio.Writer) {
		return func(w *bufio.Writer) {
			fmt.Fprintln(w, strings.ReplaceAll("id,time,device,event,app,os,model,battery", ",", separator))
			for _, e := range events {
				fmt.Fprintln(w, strings.Join([]string{e.ID, e.Time, e.Device, e.Event, e.App, e.OS, e.Model, fmt.Sprint(e.Battery)}, separator))
			}
		}
	}
	compress := func(z io.WriteCloser) { // the bufio.Writer retains any error
		_, _ = z.Write(text)
		_ = z.Close()
	}
	return errors.Join(
		s.writeFile("events.json", func(w *bufio.Writer) { fmt.Fprint(w, "[", strings.Join(lines, ","), "]") }),
		s.writeFile("events.csv", table(",")), s.writeFile("events.tsv", table("\t")),
		s.writeFile("events.jsonl.gz", func(w *bufio.Writer) { compress(gzip.NewWriter(w)) }),
		s.writeFile("events.jsonl.zst", func(w *bufio.Writer) { z, _ := zstd.NewWriter(w); compress(z) }), // NewWriter fails only on invalid options
		parquet.WriteFile(s.path("events.parquet"), events, parquet.Compression(&parquet.Snappy), parquet.MaxRowsPerRowGroup(100_000)))
}
