package registry

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"time"
	"uuid"

	"github.com/go-faster/jx"
	"github.com/twmb/avro"
)

// avroOptions converts the logical types that the library would return as a time.Time, indistinguishable from an instant.
var avroOptions = []avro.SchemaOpt{
	newTimeType("date", "int", time.DateOnly, func(days int64) time.Time { return time.Unix(days*24*60*60, 0) }),
	newTimeType("local-timestamp-millis", "long", localTimeLayout, time.UnixMilli),
	newTimeType("local-timestamp-micros", "long", localTimeLayout, time.UnixMicro),
	newTimeType("local-timestamp-nanos", "long", localTimeLayout, func(n int64) time.Time { return time.Unix(0, n) }),
}

func newTimeType(logicalType, avroType, layout string, toTime func(int64) time.Time) avro.CustomType {
	return avro.CustomType{LogicalType: logicalType, AvroType: avroType, Decode: func(value any, _ *avro.SchemaNode) (any, error) {
		return toTime(reflect.ValueOf(value).Int()).UTC().Format(layout), nil
	}}
}

func compileAvro(text string, references []namedSchema) (codec, error) {
	var namedTypes avro.SchemaCache
	for _, reference := range references {
		if _, err := namedTypes.Parse(reference.text, avroOptions...); err != nil {
			return nil, fmt.Errorf("reference %s: %w", reference.name, err)
		}
	}
	writerSchema, err := namedTypes.Parse(text, avroOptions...)
	if err != nil {
		return nil, err
	}
	return func(out *jx.Writer, f frame) error {
		var value any
		rest, err := writerSchema.Decode(f.payload, &value, avro.AliasInput())
		if err != nil {
			return err
		}
		if len(rest) > 0 {
			return fmt.Errorf("%d bytes follow the Avro value", len(rest))
		}
		return writeAvroValue(out, value)
	}, nil
}

func writeAvroValue(out *jx.Writer, value any) error {
	switch v := value.(type) {
	case nil:
		out.Null()
	case bool:
		out.Bool(v)
	case int32:
		out.Int32(v)
	case int64:
		out.Int64(v)
	case float32:
		out.Float32(v) // null if not finite
	case float64:
		out.Float64(v)
	case string:
		out.Str(v)
	case []byte:
		writeBytes(out, v)
	case [16]byte:
		out.Str(uuid.UUID(v).String())
	case time.Time:
		writeTime(out, v, time.RFC3339Nano)
	case time.Duration:
		writeTime(out, time.Unix(0, int64(v)), timeOfDayLayout)
	case avro.Duration:
		out.Str(v.String())
	case *big.Rat:
		digitCount, _ := v.FloatPrec() // always exact for a decimal
		out.RawStr(v.FloatString(digitCount))
	case []any:
		return writeContainer(out, "[]", func() (err error) {
			for i := 0; i < len(v) && err == nil; i++ {
				if err = writeSeparator(out); err == nil {
					err = writeAvroValue(out, v[i])
				}
			}
			return err
		})
	case map[string]any:
		return writeContainer(out, "{}", func() error { return writeAvroMembers(out, v) })
	default:
		return fmt.Errorf("unsupported Avro value of type %T", v)
	}
	return nil
}

// writeAvroMembers sorts by name, so that a redelivered record has the same JSON form.
func writeAvroMembers(out *jx.Writer, members map[string]any) error {
	names := make([]string, 0, 32)
	for name := range members {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		if err := writeMemberName(out, name); err != nil {
			return err
		}
		if err := writeAvroValue(out, members[name]); err != nil {
			return err
		}
	}
	return nil
}
