// Command workload writes a synthetic city to a directory: events.jsonl, wifi.csv, cells.csv and truth.csv.
package main

import (
	"bufio"
	"errors"
	"os"
	"path/filepath"

	"github.com/alecthomas/kong"

	"spoor/app/demo/city"
)

func main() {
	var flags struct {
		Directory string `arg:"" help:"The output directory."`
		city.Options
	}
	parsed := kong.Parse(&flags)
	parsed.FatalIfErrorf(os.MkdirAll(flags.Directory, 0o755))
	write := func(name string, fill func(*bufio.Writer)) {
		file, err := os.Create(filepath.Join(flags.Directory, name))
		parsed.FatalIfErrorf(err)
		w := bufio.NewWriterSize(file, 1<<20)
		fill(w)
		parsed.FatalIfErrorf(errors.Join(w.Flush(), file.Close()))
	}
	c := city.New(flags.Options)
	write("wifi.csv", c.WriteWiFi)
	write("cells.csv", c.WriteCellTowers)
	write("events.jsonl", func(events *bufio.Writer) {
		write("truth.csv", func(truth *bufio.Writer) { c.WriteEvents(events, truth) })
	})
}
