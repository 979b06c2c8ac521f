package query

import (
	"maps"
	"slices"
	"strconv"

	"spoor/schema"
)

// These encoders match encoding/json's output and are several times as fast. They serve the most frequent responses.

// AppendJSON appends the profile's JSON encoding.
func (p *Profile) AppendJSON(dst []byte) []byte {
	dst = schema.AppendString(append(dst, `{"type":`...), p.Type)
	dst = schema.AppendString(append(dst, `,"id":`...), p.ID)
	dst = strconv.AppendInt(append(dst, `,"events":`...), p.Events, 10)
	if p.Events > 0 {
		dst = appendFirstAndLast(dst, p.First, p.Last)
	}
	names := slices.AppendSeq(make([]string, 0, len(p.Dimensions)), maps.Keys(p.Dimensions))
	slices.Sort(names)
	dst = appendList(append(dst, `,"dimensions":`...), "{}", names, func(name string, dst []byte) []byte {
		d := p.Dimensions[name]
		dst = strconv.AppendInt(append(schema.AppendString(dst, name), `:{"distinct":`...), int64(d.Distinct), 10)
		dst = appendList(append(dst, `,"latest":`...), "[]", d.Latest, schema.Value.AppendJSON)
		return append(appendList(append(dst, `,"values":`...), "[]", d.Values, appendValueCount), '}')
	})
	dst = appendList(append(dst, `,"labels":`...), "[]", p.Labels, func(name string, dst []byte) []byte { return schema.AppendString(dst, name) })
	if len(p.Traits) > 0 {
		dst = appendList(append(dst, `,"traits":`...), "{}", slices.Sorted(maps.Keys(p.Traits)), func(name string, dst []byte) []byte {
			return p.Traits[name].AppendJSON(append(schema.AppendString(dst, name), ':'))
		})
	}
	return append(dst, '}')
}

// AppendJSON appends the page's JSON encoding.
func (v *Values) AppendJSON(dst []byte) []byte {
	return AppendNextCursor(appendList(append(dst, `{"values":`...), "[]", v.Values, appendValueCount), v.Next)
}

// AppendNextCursor appends the next cursor, if any, and closes a page's JSON object.
func AppendNextCursor(dst []byte, next string) []byte {
	if next != "" {
		dst = schema.AppendString(append(dst, `,"next":`...), next)
	}
	return append(dst, '}')
}

func appendValueCount(c *ValueCount, dst []byte) []byte {
	dst = c.Value.AppendJSON(append(dst, `{"value":`...))
	dst = appendFirstAndLast(strconv.AppendInt(append(dst, `,"count":`...), c.Count, 10), c.First, c.Last)
	if len(c.Buckets) > 0 {
		dst = appendList(append(dst, `,"versions":`...), "[]", c.Buckets, func(v BucketCount, dst []byte) []byte {
			dst = v.Time.Append(append(dst, `{"time":"`...))
			return append(strconv.AppendInt(append(dst, `","count":`...), v.Count, 10), '}')
		})
	}
	return append(dst, '}')
}

func appendFirstAndLast(dst []byte, first, last schema.Time) []byte {
	return append(last.Append(append(first.Append(append(dst, `,"first":"`...)), `","last":"`...)), '"')
}

func appendList[T any](dst []byte, brackets string, items []T, appendItem func(T, []byte) []byte) []byte {
	dst = append(dst, brackets[0])
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(item, dst)
	}
	return append(dst, brackets[1])
}
