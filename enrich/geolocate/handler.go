// Package geolocate implements Google's Geolocation API with Ichnaea's extensions, so that their clients need only a new URL.
package geolocate

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/bits"
	"net/http"
	"time"

	"spoor/enrich"
	"spoor/schema"
)

const maxBodyBytes = 256 << 10

// locateRequest returns the response to r, or nil if no known station locates it. WiFi requires two known, overlapping access points, to
// prevent tracking a single router.
func locateRequest(ctx context.Context, l *enrich.Locator, r *Request) (*Response, error) {
	e := r.toEvent()
	e.Time = schema.FromTime(time.Now())
	p, kind, err := l.Locate(ctx, e)
	if kind == enrich.WiFi && bits.OnesCount64(p.StationMask) < 2 {
		e.WiFi = nil
		p, kind, err = l.Locate(ctx, e)
	}
	if err != nil || kind == 0 || kind == enrich.Area && r.Fallbacks.Area != nil && !bool(*r.Fallbacks.Area) {
		return nil, err
	}
	response := Response{Accuracy: p.Radius()}
	response.Location.Lat, response.Location.Lng = p.Degrees()
	if kind == enrich.Area {
		response.Fallback = "lacf"
	}
	return &response, nil
}

// NewHandler serves lookups on any path and method. It ignores the key parameter: the enclosing server does authentication.
func NewHandler(l *enrich.Locator) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, err := readRequest(w, r)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			writeError(w, http.StatusRequestEntityTooLarge, Cause{"global", "requestTooLarge", "The request body exceeds the limit of 256 KB"})
			return
		} else if err != nil {
			writeError(w, http.StatusBadRequest, Cause{"global", "parseError", "Parse Error: " + err.Error()})
			return
		}
		switch response, err := locateRequest(r.Context(), l, request); {
		case err != nil:
			writeError(w, http.StatusServiceUnavailable, Cause{"global", "backendError", "The location library cannot be read"})
		case response == nil:
			writeError(w, http.StatusNotFound, Cause{"geolocation", "notFound", "Not found"})
		default:
			writeJSON(w, http.StatusOK, response)
		}
	})
}

func readRequest(w http.ResponseWriter, r *http.Request) (*Request, error) {
	body := http.MaxBytesReader(w, r.Body, maxBodyBytes)
	if r.Header.Get("Content-Encoding") == "gzip" {
		decompressed, err := gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
		body = http.MaxBytesReader(w, decompressed, maxBodyBytes)
	}
	var request Request
	text, err := io.ReadAll(body)
	if err != nil || len(text) == 0 { // an empty body requests an IP address lookup, which is never found
		return &request, err
	}
	return &request, json.Unmarshal(text, &request)
}

func writeError(w http.ResponseWriter, status int, cause Cause) {
	writeJSON(w, status, Failure{Error{[]Cause{cause}, status, cause.Message}})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // Encode fails only if the client has disconnected
}
