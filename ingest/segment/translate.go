package segment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/go-faster/jx"

	"spoor/ingest"
	"spoor/schema"
)

const (
	// maxMessages bounds a batch. Segment's limit is 2,500, and real messages fill maxBodyBytes first.
	maxMessages = 50_000
	// messageOverheadBytes is the memory of a message's parse tree, record and rejection.
	messageOverheadBytes = 1 << 10
)

// translator splits request bodies into messages, which the sink maps to events.
type translator struct {
	schema     *schema.Schema
	explode    *schema.Mapping
	timestamps *timestampCache
}

func newTranslator(s *schema.Schema) (translator, error) {
	explode, err := s.NewMapping(schema.MappingSpec{Explode: "batch"})
	return translator{s, explode, new(timestampCache)}, err
}

func (t *translator) translateBody(callType string, body []byte, now schema.Time, reserve ReserveFunc) ([]ingest.Record, error) {
	if !jx.Valid(body) || jx.DecodeBytes(body).Next() != jx.Object {
		return nil, fmt.Errorf("%w: the body is not a JSON object", ErrInvalidRequest)
	}
	if callType != batchCallType {
		if err := reserve(estimateMemory(len(body), 0, 1)); err != nil {
			return nil, err
		}
		return t.appendMessage(nil, body, callType, 1, now), nil
	}
	var batch jx.Raw
	envelope := filterMembers(body, func(name string, value jx.Raw) bool {
		if name == "batch" {
			batch = value
		}
		return name != "messageId" // messages must not inherit the batch's messageId
	})
	items := jx.DecodeBytes(batch)
	iterator, err := items.ArrIter()
	if err != nil {
		return nil, fmt.Errorf(`%w: the body has no list named "batch"`, ErrInvalidRequest)
	}
	messageCount := 0
	for iterator.Next() && items.Skip() == nil { // the body is valid, so Skip does not fail
		if messageCount++; messageCount > maxMessages {
			return nil, fmt.Errorf("%w: the batch has more than %d messages", ErrInvalidRequest, maxMessages)
		}
	}
	if messageCount == 0 {
		return nil, nil
	}
	if err := reserve(estimateMemory(len(batch), len(envelope)-len(batch), messageCount)); err != nil {
		return nil, err
	}
	var records []ingest.Record
	var number int64
	_, err = t.explode.Apply(nil, append(envelope, '}'), func(message []byte) {
		number++
		records = t.appendMessage(records, message, "", number, now)
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidRequest, err)
	}
	return records, nil
}

// estimateMemory returns the bytes that translating messages takes, when each inherits envelopeBytes.
func estimateMemory(messageBytes, envelopeBytes, messageCount int) int64 {
	const copyCount = 3 // a message is copied when it is exploded, reshaped and rejected
	expandedBytes := min(int64(messageBytes)+int64(envelopeBytes)*int64(messageCount), schema.MaxMappedBytes)
	return copyCount*expandedBytes + int64(messageCount)*messageOverheadBytes
}

func (t *translator) appendMessage(records []ingest.Record, message []byte, callType string, number int64, now schema.Time) []ingest.Record {
	if jx.DecodeBytes(message).Next() == jx.Object {
		message = t.normalizeMessage(message, callType, now)
	}
	return append(records, ingest.Record{Data: message, Line: number})
}

// normalizeMessage sets message's type and final timestamp, and removes the write key and members that differ between retries.
func (t *translator) normalizeMessage(message []byte, callType string, now schema.Time) []byte {
	var timestamp, original, sent schema.Value
	var context jx.Raw
	hasID := false
	out := filterMembers(message, func(name string, value jx.Raw) bool {
		switch name {
		case "timestamp":
			timestamp = parseTimeValue(value)
		case "originalTimestamp":
			original = parseTimeValue(value)
		case "sentAt":
			sent = parseTimeValue(value)
		case "writeKey", "receivedAt", "integrations", "_metadata", "sequence":
		case "type":
			return callType == ""
		case "messageId":
			hasID = parseTimeValue(value).Kind != schema.None
			return true
		case "context":
			context = value
			return true
		default:
			return true
		}
		return false
	})
	if callType != "" {
		out = appendMember(out, "type", schema.Text(callType))
	}
	timestamp = cmp.Or(timestamp, original)
	dependsOnAttempt := timestamp.Kind == schema.None
	effective := cmp.Or(timestamp, sent, schema.Integer(int64(now)))
	if corrected, ok := t.correctClockSkew(effective, sent, now); ok {
		if !dependsOnAttempt {
			out = appendMember(out, "originalTimestamp", timestamp)
		}
		effective, dependsOnAttempt = schema.Integer(int64(corrected)), true
	}
	if hasID && dependsOnAttempt {
		if parsed, err := t.schema.ParseTime(effective); err == nil && schema.IsValidEventTime(parsed, now) {
			effective = schema.Integer(int64(t.timestamps.getOrAdd(out, parsed)))
		}
	}
	return append(appendDevice(appendMember(out, "timestamp", effective), context), '}')
}

func parseTimeValue(raw jx.Raw) (v schema.Value) {
	if v.UnmarshalJSON(raw) != nil || v == schema.Text("") {
		return schema.Value{}
	}
	return v
}

// correctClockSkew corrects a timestamp that would be rejected as implausible. Segment shifts by receivedAt - sentAt, which differs on a
// retry and would defeat deduplication, so this shift is rounded to whole hours.
func (t *translator) correctClockSkew(timestamp, sentAt schema.Value, now schema.Time) (schema.Time, bool) {
	eventTime, eventTimeErr := t.schema.ParseTime(timestamp)
	sent, sentErr := t.schema.ParseTime(sentAt)
	if eventTimeErr != nil || sentErr != nil || schema.IsValidEventTime(sent, now) || schema.IsValidEventTime(eventTime, now) {
		return 0, false
	}
	shift := now.UTC().Sub(sent.UTC()).Round(time.Hour)
	return eventTime + schema.Time(shift.Milliseconds()), true
}

// appendDevice adds the two values that a mapping cannot compute.
func appendDevice(dst []byte, context jx.Raw) []byte {
	var c struct {
		Screen  struct{ Width, Height float64 }
		Network struct{ WiFi, Cellular bool }
	}
	_ = json.Unmarshal(context, &c) // members of other types are ignored
	if c.Screen.Width > 0 && c.Screen.Height > 0 {
		sides := []float64{c.Screen.Width, c.Screen.Height}
		dst = appendMember(dst, "screenSize", schema.Text(fmt.Sprintf("%gx%g", slices.Min(sides), slices.Max(sides))))
	}
	if c.Network.WiFi {
		return appendMember(dst, "networkType", schema.Text("wifi"))
	}
	if c.Network.Cellular {
		return appendMember(dst, "networkType", schema.Text("cellular"))
	}
	return dst
}

// filterMembers copies the members of a valid object that keep accepts. The copy has no closing brace.
func filterMembers(object []byte, keep func(name string, value jx.Raw) bool) []byte {
	out := append(make([]byte, 0, len(object)+128), '{')
	_ = jx.DecodeBytes(object).Obj(func(d *jx.Decoder, name string) error {
		value, err := d.Raw()
		if keep(name, value) {
			out = append(appendKey(out, name), value...)
		}
		return err
	})
	return out
}

func appendKey(object []byte, name string) []byte {
	if len(object) > 1 {
		object = append(object, ',')
	}
	return append(schema.AppendString(object, name), ':')
}

func appendMember(object []byte, name string, v schema.Value) []byte {
	return v.AppendJSON(appendKey(object, name))
}
