//go:build linux

package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// cost is a step's resource use at one size. CPU and memory are spoor's, excluding back-end servers and this client.
type cost struct {
	Units  int     `json:"units"`
	Wall   float64 `json:"wall_seconds"`
	CPU    float64 `json:"cpu_seconds"`
	PeakMB float64 `json:"peak_mb"`
	Median float64 `json:"median_seconds,omitempty"` // the median latency of one request
	P99    float64 `json:"p99_seconds,omitempty"`
	Bytes  int64   `json:"stored_bytes,omitempty"`
}

// computeCostPerUnit is in bytes for a step that measures store size, and otherwise in CPU seconds, which other load affects least.
func (c cost) computeCostPerUnit() float64 {
	if c.Bytes > 0 {
		return float64(c.Bytes) / float64(c.Units)
	}
	return c.CPU / float64(c.Units)
}

type row struct {
	Scenario string  `json:"scenario"`
	Step     string  `json:"step"`
	Unit     string  `json:"unit"`
	Small    cost    `json:"small"`
	Large    cost    `json:"large"`
	Ratio    float64 `json:"ratio"`    // the cost per unit at the large size, divided by that at the small size
	Expected float64 `json:"expected"` // the ratio if cost is linear in the work
	Flagged  bool    `json:"flagged"`
}

const (
	ratioTolerance = 1.5  // the tolerance for noise and CPU cache effects
	minCPUSeconds  = 0.05 // the CPU time below which a ratio is unreliable
)

// compareCosts omits setup steps, and steps that did not finish or do not apply to the store.
func compareCosts(sc scenario, small, large []cost) (rows []row) {
	for i, l := range large {
		st := sc.steps[i]
		if st.name == "" || l.Units == 0 {
			continue
		}
		r := row{Scenario: sc.name, Step: st.name, Unit: st.unit, Small: small[i], Large: l, Ratio: l.computeCostPerUnit() / small[i].computeCostPerUnit(), Expected: 1}
		if st.grows {
			r.Expected = scaleFactor
		}
		r.Flagged = r.Ratio > ratioTolerance*r.Expected && (l.CPU >= minCPUSeconds || l.Bytes > 0)
		rows = append(rows, r)
	}
	return rows
}

func formatDuration(seconds float64) string {
	d, precision := time.Duration(seconds*float64(time.Second)), time.Duration(1)
	for d/precision >= 1000 {
		precision *= 10
	}
	return d.Round(precision).String()
}

func (c cost) formatColumns() string {
	if c.Bytes > 0 {
		return fmt.Sprintf("%d\t\t\t\t%.1f B", c.Units, c.computeCostPerUnit())
	}
	return fmt.Sprintf("%d\t%.2f\t%.2f\t%.0f\t%s", c.Units, c.Wall, c.CPU, c.PeakMB, formatDuration(c.computeCostPerUnit()))
}

func printTable(out io.Writer, rows []row) error {
	const size = "units\twall s\tCPU s\tMB\tCPU/unit"
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "scenario\tstep\tunit\t| 1x: %s\t| %dx: %s\tunits/s\tmedian\tp99\t| ratio\n", size, scaleFactor, size)
	for _, r := range rows {
		var rate, median, p99, annotation string
		if r.Large.Wall > 0 {
			rate = fmt.Sprintf("%.0f", float64(r.Large.Units)/r.Large.Wall)
		}
		if r.Large.Median > 0 {
			median, p99 = formatDuration(r.Large.Median), formatDuration(r.Large.P99)
		}
		if r.Expected > 1 {
			annotation = fmt.Sprintf(" of %.0f", r.Expected)
		}
		if r.Flagged {
			annotation += " GROWS"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t| %s\t| %s\t%s\t%s\t%s\t| %.2f%s\n",
			r.Scenario, r.Step, r.Unit, r.Small.formatColumns(), r.Large.formatColumns(), rate, median, p99, r.Ratio, annotation)
	}
	return w.Flush()
}
