package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-faster/jx"

	"spoor/schema"
)

const (
	// pointField is added to documents with a position, because a geo_point may contain only lat and lon.
	pointField      = "position_point"
	targetBulkBytes = 5 << 20
	maxIDBytes      = 512 // a longer id would fail the whole request
	bulkPath        = "/_bulk?filter_path=items.index.status,items.index.error.type,items.index.error.reason"
)

// bulkAction is one document's two lines of a bulk request.
type bulkAction struct {
	documentIndex int
	lines         []byte
}

func (p *indexPublisher) Publish(ctx context.Context, documents []Document) error {
	var rejections []Rejection
	var actions []bulkAction
	size := 0
	for i, d := range documents {
		if lines, err := encodeAction(d); err != nil {
			rejections = append(rejections, Rejection{i, err.Error()})
		} else {
			actions, size = append(actions, bulkAction{i, lines}), size+len(lines)
		}
		if size >= targetBulkBytes || i == len(documents)-1 && size > 0 {
			if err := p.sendBulk(ctx, actions, &rejections); err != nil {
				return err
			}
			actions, size = actions[:0], 0
		}
	}
	if len(rejections) > 0 {
		p.lastRejection.Store(new(rejections[0].Reason))
	}
	return newRejectedError(rejections)
}

// checkAnyAccepted returns an error if documents were published and the index rejected all of them.
func (p *indexPublisher) checkAnyAccepted() error {
	if reason := p.lastRejection.Load(); reason != nil && !p.hasAccepted.Load() {
		return p.wrapError(fmt.Errorf("every document was rejected, so the events are stored but not published: %s", *reason))
	}
	return nil
}

func (p *indexPublisher) sendBulk(ctx context.Context, actions []bulkAction, rejections *[]Rejection) error {
	var body []byte
	for _, a := range actions {
		body = append(body, a.lines...)
	}
	var response struct {
		Items []struct{ Index responseError }
	}
	err := p.sendRequest(ctx, http.MethodPost, bulkPath, body, &response)
	if f, _ := errors.AsType[responseError](err); f.Status == http.StatusRequestEntityTooLarge {
		if len(actions) == 1 {
			*rejections = append(*rejections, Rejection{actions[0].documentIndex, "document exceeds the server's request size limit"})
			return nil
		}
		if err := p.sendBulk(ctx, actions[:len(actions)/2], rejections); err != nil {
			return err
		}
		return p.sendBulk(ctx, actions[len(actions)/2:], rejections)
	}
	if err != nil {
		return err
	}
	if len(response.Items) != len(actions) {
		return p.wrapError(fmt.Errorf("%w: bulk response has %d items, expected %d", ErrUnavailable, len(response.Items), len(actions)))
	}
	for i, item := range response.Items {
		switch result := item.Index; {
		case result.Status == http.StatusOK, result.Status == http.StatusCreated,
			result.Status == http.StatusConflict: // this or a higher version is already indexed
			p.hasAccepted.Store(true)
		case strings.Contains(result.Cause.Reason, "op_type of create"):
			return p.wrapError(errors.New("it is a data stream, in which a revision cannot replace a document: publish to an index or an alias"))
		case result.isDocumentError():
			*rejections = append(*rejections, Rejection{actions[i].documentIndex, result.Error()})
		default:
			return p.wrapError(result)
		}
	}
	return nil
}

func encodeAction(d Document) ([]byte, error) {
	if d.ID == "" || len(d.ID) > maxIDBytes || d.Version < 0 {
		return nil, fmt.Errorf("document id must be 1 to %d bytes, and version must not be negative, got %d bytes and version %d", maxIDBytes, len(d.ID), d.Version)
	}
	body := bytes.TrimSpace(d.Body)
	if !jx.Valid(body) || body[0] != '{' {
		return nil, fmt.Errorf("document is not a JSON object (%d bytes)", len(body))
	}
	out := jx.Writer{Buf: make([]byte, 0, len(d.ID)+len(body)+160)}
	out.RawStr(`{"index":{"version_type":"external","_id":`)
	out.Str(d.ID)
	out.RawStr(`,"version":`)
	out.Int64(d.Version)
	out.RawStr("}}\n")
	// Newlines are whitespace in JSON, but delimit documents in a bulk request.
	for line := range bytes.SplitSeq(body[:len(body)-1], []byte("\n")) {
		out.Raw(line)
	}
	if lat, lon := extractCoordinates(body); lat != nil && lon != nil {
		out.Buf = fmt.Appendf(out.Buf, `,%q:[%s,%s]`, pointField, []byte(lon), []byte(lat))
	}
	out.RawStr("}\n")
	return out.Buf, nil
}

// extractCoordinates returns the coordinates of a valid object's position, unless the object
// already has a pointField of its own.
func extractCoordinates(body []byte) (lat, lon jx.Num) {
	err := jx.DecodeBytes(body).ObjBytes(func(d *jx.Decoder, name []byte) error {
		if string(name) == pointField {
			return errors.ErrUnsupported
		}
		if string(name) != schema.PositionField || d.Next() != jx.Object {
			return d.Skip()
		}
		return d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
			switch {
			case string(name) == "lat" && d.Next() == jx.Number:
				lat, err = d.Num()
			case string(name) == "lon" && d.Next() == jx.Number:
				lon, err = d.Num()
			default:
				err = d.Skip()
			}
			return err
		})
	})
	if err != nil {
		return nil, nil
	}
	return lat, lon
}
