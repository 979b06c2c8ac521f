//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// sendRequest returns the response body, or an error for a status of 300 or above.
func (en *environment) sendRequest(method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(en.ctx, method, en.server.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity")
	if strings.HasPrefix(path, "/v1/labels/") {
		request.Header.Set("Content-Type", "text/csv")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	responseBody, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s: %.500s", method, path, response.Status, responseBody)
	}
	return responseBody, errors.Join(err, response.Body.Close())
}

// request is "METHOD PATH" or "METHOD PATH BODY", with a sample's {placeholders}.
type request string

// send sends the request for sample i, and returns its latency.
func (r request) send(s *environment, i int) (time.Duration, error) {
	method, rest, _ := strings.Cut(s.samples[i%len(s.samples)].Replace(string(r)), " ")
	path, body, _ := strings.Cut(rest, " ")
	startTime := time.Now()
	_, err := s.sendRequest(method, path, []byte(body))
	return time.Since(startTime), err
}

// sendWhile sends requests sequentially while more returns true, and records their latency.
func (r request) sendWhile(s *environment, more func(sent int) bool) error {
	var latencies []time.Duration
	for len(latencies) == 0 || more(len(latencies)) {
		d, err := r.send(s, len(latencies))
		if err != nil {
			return err
		}
		latencies = append(latencies, d)
	}
	slices.Sort(latencies)
	s.cost.Units, s.cost.Median, s.cost.P99 = len(latencies), latencies[len(latencies)/2].Seconds(), latencies[len(latencies)*99/100].Seconds()
	return nil
}

// sendForEachSample stops early once s.Budget has elapsed.
func (r request) sendForEachSample(s *environment) error {
	startTime := time.Now()
	return r.sendWhile(s, func(sent int) bool { return sent < len(s.samples) && time.Since(startTime) < s.Budget })
}

// newColdQueryStep times the first request for each sample.
func newColdQueryStep(name string, r request) step {
	return step{name: name, unit: "request", do: func(s *environment) error {
		return s.measureServer(func() error { return r.sendForEachSample(s) })
	}}
}

// newQueryStep times a request with warm caches.
func newQueryStep(name string, r request) step {
	return step{name: name, unit: "request", do: func(s *environment) error {
		if err := r.sendForEachSample(s); err != nil {
			return err
		}
		startTime := time.Now()
		return s.measureServer(func() error { return r.sendWhile(s, func(int) bool { return time.Since(startTime) < s.Budget }) })
	}}
}

func newRequestStep(r request) step {
	return step{do: func(s *environment) error { _, err := r.send(s, 0); return err }}
}

// putLabel sends a list of all the devices.
func putLabel(s *environment) error {
	list, err := os.ReadFile(s.path("members.csv"))
	if err != nil {
		return err
	}
	s.cost.Units = bytes.Count(list, []byte("\n"))
	return s.measureServer(func() error { _, err := s.sendRequest("PUT", "/v1/labels/all", list); return err })
}

// runRule runs a rule over every device, as a background job.
func runRule(s *environment) error {
	s.cost.Units = s.records
	return s.measureServer(func() error {
		responseBody, err := s.sendRequest("POST", "/v1/runs", []byte(`{"expr":"sum('amount') > 100.0","over":"true","save":"spenders"}`))
		for ; err == nil; time.Sleep(10 * time.Millisecond) {
			var run struct{ ID, State string }
			if err := json.Unmarshal(responseBody, &run); err != nil || run.State == "done" {
				return err
			}
			if run.State != "running" {
				return fmt.Errorf("the rule run ended with %s", responseBody)
			}
			responseBody, err = s.sendRequest("GET", "/v1/runs/"+run.ID, nil)
		}
		return err
	})
}

// postAll posts batches from clients concurrent clients, and returns the accepted event count.
func (en *environment) postAll(batches [][]byte, clients int) (int, error) {
	var group errgroup.Group
	var accepted atomic.Int64
	group.SetLimit(clients)
	for _, batch := range batches {
		group.Go(func() error {
			responseBody, err := en.sendRequest("POST", "/v1/events", batch)
			if err != nil {
				return err
			}
			var response struct {
				Accepted int64
				Rejected []any
			}
			if err := json.Unmarshal(responseBody, &response); err != nil || len(response.Rejected) > 0 {
				return fmt.Errorf("events were rejected: %.500s", responseBody)
			}
			accepted.Add(response.Accepted)
			return nil
		})
	}
	err := group.Wait()
	return int(accepted.Load()), err
}

// newPostStep posts the first thousandths/1000 of the events.
func newPostStep(name string, lines, clients, thousandths int) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		batches, err := s.readChunks("events.jsonl", lines)
		if err != nil {
			return err
		}
		return s.measureServer(func() error {
			s.cost.Units, err = s.postAll(batches[:max(len(batches)*thousandths/1000, 1)], clients)
			return err
		})
	}}
}

// newQueryDuringIngestStep repeats r while file is posted. Latency is that of r, and the other costs are the ingest's.
func newQueryDuringIngestStep(name, file string, r request) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		batches, err := s.readChunks(file, 1000)
		if err != nil {
			return err
		}
		return s.measureServer(func() error {
			var queries errgroup.Group
			var done atomic.Bool
			queries.Go(func() error {
				return r.sendWhile(s, func(int) bool { time.Sleep(time.Millisecond); return !done.Load() })
			})
			accepted, err := s.postAll(batches, 1)
			done.Store(true)
			err = errors.Join(err, queries.Wait())
			s.cost.Units = accepted
			return err
		})
	}}
}

// newGatewayStep distributes a file's lines over connections, and waits until all are durable.
func newGatewayStep(name, file string, connections int) step {
	return step{name: name, unit: "event", do: func(s *environment) error {
		payloads := make([][]byte, connections)
		err := forEachLine(s.path(file), func(line []byte) {
			i := s.cost.Units % connections
			payloads[i] = append(append(payloads[i], line...), '\n')
			s.cost.Units++
		})
		if err != nil {
			return err
		}
		return s.measureServer(func() error {
			var group errgroup.Group
			for _, payload := range payloads {
				group.Go(func() error { return streamLines(s.server.gateway, payload) })
			}
			return group.Wait()
		})
	}}
}

func streamLines(address string, lines []byte) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // the acknowledgements report what was stored
	go func() { _, _ = (&net.Buffers{[]byte("#spoor ack\n"), lines}).WriteTo(conn) }()
	var ack struct{ Durable, Rejected int }
	for acks, sent := json.NewDecoder(conn), bytes.Count(lines, []byte("\n")); ack.Durable < sent; {
		if err := acks.Decode(&ack); err != nil {
			return fmt.Errorf("after %d lines of %d: %w", ack.Durable, sent, err)
		}
	}
	if ack.Rejected > 0 {
		return fmt.Errorf("the gateway rejected %d lines", ack.Rejected)
	}
	return nil
}
