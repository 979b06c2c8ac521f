package client

import (
	"context"
	"iter"
	"net/http"
	"strings"
	"time"
)

// Event is an event's fields.
type Event = map[string]any

// Entity names one entity, such as {"device", "c58faf29"} or {"wifi", "14:e4:dd:20:19:cc"}.
type Entity struct{ Type, ID string }

// Window is event time from From, inclusive, to To. Each is a time, a date, "now", an offset such as "-7d", or empty.
type Window struct{ From, To string }

// Receipt is the server's acknowledgement of a Send.
type Receipt struct {
	Accepted int `json:"accepted"`
	Rejected []struct {
		Line   int    `json:"line"` // the 1-based line number
		Reason string `json:"reason"`
	} `json:"rejected"`
	MoreRejected int `json:"more_rejected"`
	Erased       int `json:"erased"`
}

// Send stores up to 32 MB of events, and returns once they are durable and visible. Rejected events are not an error: see Receipt.Rejected.
func (c *Client) Send(ctx context.Context, events ...Event) (r Receipt, err error) {
	if len(events) > 0 {
		err = c.Do(ctx, http.MethodPost, "/v1/events", events, &r)
	}
	return r, err
}

// Profile summarizes an entity's events in a window.
type Profile struct {
	Events      int64
	First, Last time.Time
	Labels      []string
	Traits      map[string]any
	Dimensions  map[string]Dimension
}

// Dimension has a dimension's latest values and most frequent values.
type Dimension struct {
	Distinct int
	Latest   []any
	Values   []Value
}

// Value is one value of a dimension, with its event count and time range.
type Value struct {
	Value       any
	Count       int64
	First, Last time.Time
}

// Profile summarizes the given dimensions of an entity, or all if dimensions is empty.
func (c *Client) Profile(ctx context.Context, e Entity, w Window, dimensions ...string) (p Profile, err error) {
	parameters := map[string]string{"from": w.From, "to": w.To, "dimensions": strings.Join(dimensions, ",")}
	err = c.Do(ctx, http.MethodGet, buildTarget(parameters, "entities", e.Type, e.ID), nil, &p)
	return p, err
}

// Timeline yields an entity's events, newest first.
func (c *Client) Timeline(ctx context.Context, e Entity, w Window) iter.Seq2[Event, error] {
	return iteratePages[Event](ctx, c, w, "entities", e.Type, e.ID, "timeline")
}

// Values yields all of a dimension's values, the most frequent first.
func (c *Client) Values(ctx context.Context, e Entity, w Window, dimension string) iter.Seq2[Value, error] {
	return iteratePages[Value](ctx, c, w, "entities", e.Type, e.ID, "dimensions", dimension)
}

// iteratePages yields the items of every page. It stops after yielding an error.
func iteratePages[T any](ctx context.Context, c *Client, w Window, path ...string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor, more := "", true; more; more = cursor != "" {
			var page struct {
				Events, Values []T // a page sets only one of these fields
				Next           string
			}
			parameters := map[string]string{"from": w.From, "to": w.To, "limit": "1000", "cursor": cursor}
			if err := c.Do(ctx, http.MethodGet, buildTarget(parameters, path...), nil, &page); err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range append(page.Events, page.Values...) {
				if !yield(item, nil) {
					return
				}
			}
			cursor = page.Next
		}
	}
}

// SegmentQuery selects the entities that match Where. From and To apply only to Breakdown.
type SegmentQuery struct {
	Where     string `json:"where"`
	Breakdown string `json:"breakdown,omitempty"`
	Limit     int    `json:"limit,omitempty"`
	From      string `json:"from,omitempty"`
	To        string `json:"to,omitempty"`
	Members   int    `json:"members,omitempty"`
	Cursor    string `json:"cursor,omitempty"` // Segment.Next of the previous page
}

// Segment is the response to a SegmentQuery.
type Segment struct {
	Count     uint64
	Breakdown []struct {
		Value any
		Count uint64
	}
	Members  []string
	Next     string
	Warnings []string
}

// Segment counts, groups and lists the entities that match q.Where.
func (c *Client) Segment(ctx context.Context, q SegmentQuery) (s Segment, err error) {
	err = c.Do(ctx, http.MethodPost, "/v1/segments/query", q, &s)
	return s, err
}

// Result is a rule's value for an entity, and the rule version that computed it.
type Result struct {
	Result  any
	Version int
}

// Rule evaluates a published rule for an entity, as of a time, or of now if at is empty.
func (c *Client) Rule(ctx context.Context, name, id, at string) (r Result, err error) {
	err = c.Do(ctx, http.MethodGet, buildTarget(map[string]string{"at": at}, "rules", name, "results", id), nil, &r)
	return r, err
}

// Erase permanently deletes an entity, and reports whether it had any events.
func (c *Client) Erase(ctx context.Context, e Entity) (known bool, err error) {
	var response struct{ Known bool }
	err = c.Do(ctx, http.MethodDelete, buildTarget(nil, "entities", e.Type, e.ID), nil, &response)
	return response.Known, err
}
