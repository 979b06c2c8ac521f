package cli

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"
)

// commandOutput runs a command on the first Read, like the upstream process of a pipe.
type commandOutput struct {
	run func() string
	out io.Reader
}

func (c *commandOutput) Read(p []byte) (int, error) {
	if c.out == nil {
		c.out = strings.NewReader(c.run())
	}
	return c.out.Read(p)
}

func TestMembersPipeIntoCommandOnSameStore(t *testing.T) {
	f := newCLIHarness(t)
	f.expectCommand(0, "ingest -", formatEvent("a", ""))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for _, line := range []string{"bitmap load - --label x", "erase --file -"} {
		members := &commandOutput{run: func() string {
			var ids strings.Builder
			Run(ctx, []string{"export", "members", "true", "--store", f.dir}, nil, &ids, io.Discard)
			return ids.String()
		}}
		var out syncBuffer
		if Run(ctx, strings.Fields(line+" --json --store "+f.dir), members, &out, &out); !regexp.MustCompile(`"(count|known)":1`).MatchString(out.String()) {
			t.Errorf("%s: %s", line, &out)
		}
	}
}

// lazyStartReader starts the upstream command on the first Read.
type lazyStartReader struct {
	io.Reader
	start func()
}

func (r *lazyStartReader) Read(p []byte) (int, error) {
	if r.start != nil {
		r.start()
		r.start = nil
	}
	return r.Reader.Read(p)
}

func TestExportPipesIntoStreamingCommandOnSameStore(t *testing.T) {
	f := newCLIHarness(t)
	var events strings.Builder
	for i := range 6000 { // 6000 events overflow every intermediate buffer
		events.WriteString(formatEvent(fmt.Sprint("d", i), ""))
	}
	f.expectCommand(0, "library import -", oneStationCSV)
	f.expectCommand(0, "ingest -", events.String())
	for _, c := range []struct{ from, to, expected string }{
		{"export", "ingest -", `"accepted":6000,"rejected":0`},
		{"export", "ingest - --dry-run", "6000 events would be accepted"},
		{"export", "library evaluate -", "no event has a GPS fix"},
		{"library export", "library import -", "1 rows used"},
		{"backup -", "restore -", "has data already"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		input, output := io.Pipe()
		context.AfterFunc(ctx, func() { _ = input.Close() })
		exitCodes := make(chan int, 1)
		pipe := &lazyStartReader{input, func() {
			go func() {
				exitCodes <- Run(ctx, strings.Fields(c.from+" --store "+f.dir), nil, output, io.Discard)
				_ = output.Close()
			}()
		}}
		var out syncBuffer
		if Run(ctx, strings.Fields(c.to+" --store "+f.dir), pipe, &out, &out); !strings.Contains(out.String(), c.expected) {
			t.Fatalf("%s | %s: %.500s", c.from, c.to, &out)
		}
		if code := <-exitCodes; code != 0 {
			t.Errorf("%s exited %d", c.from, code)
		}
		cancel()
	}
}
