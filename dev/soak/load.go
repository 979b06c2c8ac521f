package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"spoor/app/demo/city"
)

const hotDeviceID = "hot"

// loadGenerator runs the clients of a server.
type loadGenerator struct {
	*server
	client    *http.Client
	startTime time.Time
	// eventTemplates are a city's events without their opening brace, id, time and device.
	eventTemplates                               [][]byte
	ids, acceptedCount, throttledCount, failures atomic.Int64
}

func newLoadGenerator(ctx context.Context, s *server) (*loadGenerator, error) {
	wifi, cells, events := city.New(city.DefaultOptions(50_000, 1)).GenerateFiles()
	for _, file := range [][]byte{wifi, cells} {
		command := s.newCommand(ctx, "library", "import", "-")
		if command.Stdin = bytes.NewReader(file); command.Run() != nil {
			return nil, fmt.Errorf("%s cannot import a library", s.Spoor)
		}
	}
	l := &loadGenerator{server: s, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: s.Clients + 2}}, startTime: time.Now()}
	events = regexp.MustCompile(`"(id|time|device)":"[^"]*",`).ReplaceAll(events, nil)
	for line := range bytes.Lines(events) {
		l.eventTemplates = append(l.eventTemplates, line[1:])
	}
	return l, nil
}

// sendRequest returns the body of a 200 response, and counts unexpected responses as failures.
func (l *loadGenerator) sendRequest(ctx context.Context, path string, body []byte) (responseBody []byte, completed bool) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+l.address+path, bytes.NewReader(body))
	var response *http.Response
	if err == nil {
		response, err = l.client.Do(request)
	}
	if err == nil {
		responseBody, err = io.ReadAll(response.Body)
		_ = response.Body.Close() // the body has already been read
	}
	switch {
	case ctx.Err() != nil:
		return nil, false
	case err == nil && response.StatusCode == http.StatusOK:
		return responseBody, true
	case err == nil && response.StatusCode == http.StatusNotFound: // the entity has no events yet
	case err == nil && response.Header.Get("Retry-After") != "":
		l.throttledCount.Add(1)
	case l.failures.Add(1) <= 10:
		fmt.Fprintf(os.Stderr, "%s: %v %s\n", path, err, responseBody)
	}
	return nil, true
}

func (l *loadGenerator) pickRandomDevice() string {
	if rand.N(2) == 0 {
		return hotDeviceID
	}
	return "d" + strconv.Itoa(rand.N(l.Devices))
}

// postEvents posts events continuously. Their timestamps span the last week over the duration of the soak.
func (l *loadGenerator) postEvents(ctx context.Context) {
	const week, bodyBytes, burst = 7 * 24 * time.Hour, 8 << 20, 5
	var body []byte
	for ctx.Err() == nil {
		at := l.startTime.Add(time.Duration(min(time.Since(l.startTime).Seconds()/l.Duration.Seconds(), 1)*float64(week)) - week).UnixMilli()
		for body = body[:0]; len(body) < bodyBytes; {
			device, first := l.pickRandomDevice(), rand.N(len(l.eventTemplates)-burst)
			for _, template := range l.eventTemplates[first : first+burst] {
				at++
				body = strconv.AppendInt(append(body, `{"id":"`...), l.ids.Add(1), 16)
				body = strconv.AppendInt(append(body, `","time":`...), at, 10)
				body = append(append(append(append(body, `,"device":"`...), device...), `",`...), template...)
			}
		}
		var response struct{ Accepted int64 }
		if responseBody, _ := l.sendRequest(ctx, "/v1/events", body); json.Unmarshal(responseBody, &response) == nil {
			if l.acceptedCount.Add(response.Accepted); response.Accepted != int64(bytes.Count(body, []byte("\n"))) {
				l.failures.Add(1)
			}
		}
	}
}

// runQueryClients sends queries until ctx ends, and returns their latencies.
func (l *loadGenerator) runQueryClients(ctx context.Context) []time.Duration {
	times := make([][]time.Duration, l.Clients)
	var clients sync.WaitGroup
	for i := range times {
		clients.Go(func() {
			for ctx.Err() == nil {
				path, body := l.pickRandomQuery()
				startTime := time.Now()
				if _, completed := l.sendRequest(ctx, path, body); completed {
					times[i] = append(times[i], time.Since(startTime))
				}
			}
		})
	}
	clients.Wait()
	return slices.Concat(times...)
}

func (l *loadGenerator) pickRandomQuery() (path string, body []byte) {
	switch device := l.pickRandomDevice(); {
	case rand.N(20) == 0:
		return "/v1/segments/query", []byte(`{"where":"seen('os','ios','-7d','now') && !seen('event','purchase')"}`)
	case device == hotDeviceID || rand.N(2) == 0:
		return "/v1/entities/device/" + device + "/timeline?limit=20", nil
	default:
		return "/v1/entities/device/" + device, nil
	}
}

// runFaultyClient starts requests and never reads a response. It then sends slowly, stalls or disconnects.
func (l *loadGenerator) runFaultyClient(ctx context.Context) {
	const headers = " HTTP/1.1\r\nHost: localhost\r\n"
	starts := []string{
		"GET /healthz" + headers + "X-Unfinished: ",
		"POST /v1/events" + headers + "Content-Length: 30000000\r\n\r\n",
		"POST /v1/segments/query" + headers + "Content-Length: 900000\r\n\r\n",
		strings.Repeat("GET /v1/entities/device/"+hotDeviceID+"/timeline?limit=10000"+headers+"\r\n", 3),
	}
	for ctx.Err() == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
		if err != nil {
			return // the other clients report the failure
		}
		_, err = io.WriteString(conn, starts[rand.N(len(starts))])
		sendsSlowly := rand.N(2) == 0
		for seconds := 1 + rand.N(2)*rand.N(30); seconds > 0 && err == nil && ctx.Err() == nil; seconds-- {
			if time.Sleep(time.Second); sendsSlowly {
				_, err = io.WriteString(conn, " ")
			}
		}
		_ = conn.(*net.TCPConn).SetLinger(0) // close with a TCP reset
		_ = conn.Close()
	}
}
