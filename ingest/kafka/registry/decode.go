package registry

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/go-faster/jx"
	"github.com/twmb/franz-go/pkg/sr"

	"spoor/ingest"
)

// HeaderName is the Kafka record header that identifies the schema of an unprefixed value.
const HeaderName = "__value_schema_id"

var (
	// ErrMalformed means that one record is invalid, and that other records are unaffected.
	ErrMalformed = errors.New("malformed record")

	errTooLarge = fmt.Errorf("its JSON form exceeds %d bytes", ingest.MaxRecordBytes)
)

// schemaID has either a number or a GUID.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string {
	if id.guid != "" {
		return id.guid
	}
	return strconv.Itoa(id.number)
}

// parseID parses a magic byte and a schema id. It refuses the id 0, which no registry assigns, so that a zero-filled value is not framed.
func parseID(prefix []byte) (id schemaID, rest []byte, ok bool) {
	var err error
	id.number, id.guid, rest, err = new(sr.ConfluentHeader).DecodeIDOrGUID(prefix)
	return id, rest, err == nil && id != schemaID{}
}

// IsFramed reports whether a record identifies a schema. header is the value of HeaderName, or nil. No JSON text starts with a magic byte.
func IsFramed(header, value []byte) bool {
	if header != nil {
		return true
	}
	if len(value) == 0 || value[0] > 1 {
		return false
	}
	_, _, ok := parseID(value)
	return ok
}

// frame is what follows a schema id.
type frame struct {
	payload []byte
	// headerSuffix is the rest of the header, if the id was in one. Protobuf's message indexes directly follow the id.
	headerSuffix []byte
	hasHeader    bool
}

// codec writes a frame's payload as JSON.
type codec func(out *jx.Writer, f frame) error

func compileCodec(root sr.Schema, references []namedSchema) (codec, error) {
	switch root.Type {
	case sr.TypeAvro:
		return compileAvro(root.Schema, references)
	case sr.TypeProtobuf:
		return compileProtobuf(root.Schema, references)
	}
	return func(out *jx.Writer, f frame) error {
		out.Raw(f.payload)
		return nil
	}, nil
}

// Decoder converts one batch of records. It is not safe for concurrent use.
type Decoder struct {
	client *Client
	out    jx.Writer
	// lookups also has the failures, so that a batch requests an unknown schema once.
	lookups map[schemaID]lookup
}

type lookup struct {
	codec codec
	err   error
}

// NewDecoder returns a Decoder. If c is nil, its Decode returns an error that asks for a registry.
func (c *Client) NewDecoder() *Decoder { return &Decoder{client: c, lookups: map[schemaID]lookup{}} }

// Decode returns the JSON form of a record for which IsFramed is true. It waits while the registry is unavailable.
func (d *Decoder) Decode(ctx context.Context, header, value []byte) ([]byte, error) {
	id, rest, ok := parseID(value)
	f := frame{payload: rest}
	if header != nil {
		id, rest, ok = parseID(header)
		f = frame{value, rest, true}
	}
	if !ok {
		return nil, fmt.Errorf("%w: the header %s is not a schema id", ErrMalformed, HeaderName)
	}
	if d.client == nil {
		return nil, fmt.Errorf("the record was serialized with schema %s of a schema registry: set --schema-registry URL", id)
	}
	found, isKnown := d.lookups[id]
	if !isKnown {
		found.codec, found.err = d.client.getCodec(ctx, id)
		d.lookups[id] = found
	}
	if found.err != nil {
		return nil, found.err
	}
	// Results share a buffer, which is replaced before it must grow: growing would copy the earlier results.
	const minFreeBytes, bufferBytes = 2 << 10, 32 << 10
	if d.out.Buf = d.out.Buf[len(d.out.Buf):]; cap(d.out.Buf) < minFreeBytes {
		d.out.Buf = make([]byte, 0, bufferBytes)
	}
	if err := found.codec(&d.out, f); err != nil {
		return nil, fmt.Errorf("%w for schema %s: %w", ErrMalformed, id, err)
	}
	return d.out.Buf[:len(d.out.Buf):len(d.out.Buf)], nil
}
