package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-faster/jx"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const maxMessageDepth = 100

func compileProtobuf(text string, references []namedSchema) (codec, error) {
	file, hasExplicitMapEntries, err := compileProtoFile(text, references)
	if err != nil {
		return nil, err
	}
	return func(out *jx.Writer, f frame) error {
		indexes, payload, err := new(sr.ConfluentHeader).DecodeIndex(f.payload, maxMessageDepth)
		if f.hasHeader {
			indexes, _, err = new(sr.ConfluentHeader).DecodeIndex(f.headerSuffix, maxMessageDepth)
			payload = f.payload
		}
		if err != nil {
			return fmt.Errorf("invalid Protobuf message indexes: %w", err)
		}
		descriptor := findMessage(file.Messages(), indexes, hasExplicitMapEntries)
		if descriptor == nil {
			return fmt.Errorf("no Protobuf message has the indexes %v", indexes)
		}
		message := dynamicpb.NewMessage(descriptor)
		if err := unmarshalMessage(payload, message); err != nil {
			return err
		}
		return writeMessage(out, message)
	}, nil
}

// unmarshalMessage recovers from panics: the library has one for a map entry that repeats its key with another wire type.
func unmarshalMessage(payload []byte, message proto.Message) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("invalid Protobuf message: %v", cause)
		}
	}()
	return proto.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true, RecursionLimit: maxMessageDepth}.Unmarshal(payload, message)
}

// findMessage follows indexes through nested declarations, or returns nil. As in Confluent's deserializer, the entry type of a map field is
// counted only if the schema's text declares it.
func findMessage(candidates protoreflect.MessageDescriptors, indexes []int, countMapEntries bool) protoreflect.MessageDescriptor {
	remaining := indexes[0]
	for i := range candidates.Len() {
		switch candidate := candidates.Get(i); {
		case candidate.IsMapEntry() && !countMapEntries:
		case remaining != 0:
			remaining--
		case len(indexes) == 1:
			return candidate
		default:
			return findMessage(candidate.Messages(), indexes[1:], countMapEntries)
		}
	}
	return nil
}

// writeMessage differs from protojson, which writes 64-bit integers as strings and bytes as base64.
func writeMessage(out *jx.Writer, message protoreflect.Message) error {
	if isWritten, err := writeWellKnownType(out, message); isWritten {
		return err
	}
	return writeContainer(out, "{}", func() error {
		fields := message.Descriptor().Fields()
		for i := range fields.Len() {
			field := fields.Get(i)
			// Without presence, an absent scalar is a zero that the producer did set.
			if (field.HasPresence() || field.Cardinality() == protoreflect.Repeated) && !message.Has(field) {
				continue
			}
			if err := writeMemberName(out, string(field.Name())); err != nil {
				return err
			}
			if err := writeField(out, field, message.Get(field)); err != nil {
				return err
			}
		}
		return nil
	})
}

// writeWellKnownType writes the standard messages that represent a scalar or a JSON value.
func writeWellKnownType(out *jx.Writer, message protoreflect.Message) (isWritten bool, err error) {
	descriptor := message.Descriptor()
	getField := func(index int) protoreflect.Value { return message.Get(descriptor.Fields().Get(index)) }
	switch descriptor.ParentFile().Path() {
	case "google/protobuf/timestamp.proto":
		writeTime(out, time.Unix(getField(0).Int(), getField(1).Int()), time.RFC3339Nano)
	case "google/protobuf/wrappers.proto":
		err = writeProtobufValue(out, descriptor.Fields().Get(0), getField(0))
	case "google/protobuf/struct.proto", "google/protobuf/duration.proto":
		var text []byte
		text, err = protojson.Marshal(message.Interface())
		out.Raw(text)
	case "google/type/date.proto":
		out.Str(fmt.Sprintf("%04d-%02d-%02d", getField(0).Int(), getField(1).Int(), getField(2).Int()))
	case "confluent/type/decimal.proto":
		err = writeDecimal(out, getField(0).Bytes(), int(getField(2).Int()))
	default:
		return false, nil
	}
	return true, err
}

func writeField(out *jx.Writer, field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch {
	case field.IsList():
		return writeContainer(out, "[]", func() (err error) {
			for i, list := 0, value.List(); i < list.Len() && err == nil; i++ {
				if err = writeSeparator(out); err == nil {
					err = writeProtobufValue(out, field, list.Get(i))
				}
			}
			return err
		})
	case field.IsMap():
		var keys []protoreflect.MapKey
		for key := range value.Map().Range {
			keys = append(keys, key)
		}
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
		return writeContainer(out, "{}", func() (err error) {
			for i := 0; i < len(keys) && err == nil; i++ {
				err = cmp.Or(writeMemberName(out, keys[i].String()), writeProtobufValue(out, field.MapValue(), value.Map().Get(keys[i])))
			}
			return err
		})
	}
	return writeProtobufValue(out, field, value)
}

func writeProtobufValue(out *jx.Writer, field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return writeMessage(out, value.Message())
	case protoreflect.EnumKind:
		if symbol := field.Enum().Values().ByNumber(value.Enum()); symbol != nil {
			out.Str(string(symbol.Name()))
		} else {
			out.Int32(int32(value.Enum()))
		}
	case protoreflect.BoolKind:
		out.Bool(value.Bool())
	case protoreflect.StringKind:
		out.Str(value.String())
	case protoreflect.BytesKind:
		writeBytes(out, value.Bytes())
	case protoreflect.FloatKind:
		out.Float32(float32(value.Float())) // null if not finite
	case protoreflect.DoubleKind:
		out.Float64(value.Float())
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		out.UInt64(value.Uint())
	default:
		out.Int64(value.Int())
	}
	return nil
}
