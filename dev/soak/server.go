package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// server is the process under test.
type server struct {
	*options
	directory string
	address   string
	process   *exec.Cmd
	logClosed chan struct{} // the channel that is closed at the end of the log
}

// newCommand drops the user's SPOOR_ variables, so that a soak cannot open a real store.
func (s *server) newCommand(ctx context.Context, args ...string) *exec.Cmd {
	c := exec.CommandContext(ctx, s.Spoor, append(args, "--store", filepath.Join(s.directory, "store"))...)
	c.Env, c.Stderr = []string{fmt.Sprintf("GOMEMLIMIT=%dMiB", s.MemoryMB*8/10), "TMPDIR=" + os.TempDir()}, os.Stderr
	return c
}

func (s *server) start(ctx context.Context) error {
	s.process = s.newCommand(ctx, "serve", "--listen", "127.0.0.1:0", "--log-format", "json", "--maintain-every", (s.Duration / 8).String())
	s.process.Stderr, s.logClosed = nil, make(chan struct{})
	pipe, err := s.process.StderrPipe()
	if err == nil {
		err = s.process.Start()
	}
	if err != nil {
		return err
	}
	log := bufio.NewReader(io.TeeReader(pipe, os.Stderr))
	for s.address == "" {
		line, err := log.ReadBytes('\n')
		if err != nil {
			return errors.Join(errors.New("spoor serve exited before its first log line"), s.process.Wait())
		}
		var entry struct{ Address string }
		if json.Unmarshal(line, &entry) == nil {
			s.address = entry.Address
		}
	}
	go func() {
		_, _ = io.Copy(io.Discard, log) // the TeeReader prints the log
		close(s.logClosed)
	}()
	return nil
}

func (s *server) stop() error {
	err := s.process.Process.Signal(os.Interrupt)
	<-s.logClosed
	return errors.Join(err, s.process.Wait())
}

// readPeakMB returns VmHWM, which includes peaks between samples. It is 0 except on Linux.
func (s *server) readPeakMB() (kilobytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	return parseNumberAfter(string(status), "\nVmHWM:") / 1024
}

func parseNumberAfter(text, name string) (n float64) {
	_, remaining, _ := strings.Cut(text, name)
	_, _ = fmt.Sscan(remaining, &n) // a missing number is 0
	return n
}

type sample struct{ resident, goroutines, stored, maintenanceRuns float64 }

func (s *server) readSample(ctx context.Context) (sample, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.address+"/metrics", nil)
	if err != nil {
		return sample{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return sample{}, err
	}
	text, err := io.ReadAll(response.Body)
	metric := func(name string) float64 { return parseNumberAfter(string(text), "\n"+name+" ") }
	return sample{metric("process_resident_memory_bytes"), metric("go_goroutines"), metric("spoor_events_stored_total"), metric("spoor_maintenance_pass")},
		errors.Join(err, response.Body.Close())
}

// collectSamples samples the server each second until ctx ends, and prints twenty of the samples.
func (s *server) collectSamples(ctx context.Context) (samples []sample, err error) {
	startTime, printInterval := time.Now(), max(int(s.Duration.Seconds())/20, 1)
	for range time.Tick(time.Second) {
		now, err := s.readSample(ctx)
		if ctx.Err() != nil && len(samples) > 0 {
			break
		} else if err != nil {
			return nil, fmt.Errorf("reading the metrics: %w", err)
		}
		if samples = append(samples, now); len(samples)%printInterval == 0 {
			fmt.Printf("%4.0f s %6.0f MB %5.0f goroutines %11.0f events, maintenance run %.0f\n", time.Since(startTime).Seconds(), now.resident/(1<<20), now.goroutines, now.stored, now.maintenanceRuns)
		}
	}
	return samples, nil
}
