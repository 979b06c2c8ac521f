// Package block packs events into immutable blocks, and stores lists of time-ranged blocks (events, postings or bitmaps) in rows.
//
// An event block is one or more runs, each with one entity's events in time order, delta-encoded into streams: time, shape, stations,
// signals, position, and one per field. Incompressible bytes, such as ids and addresses, go to separate raw streams. Ingest interleaves all
// streams in one buffer, which is fast to write. Compaction separates them, so that a reader can skip streams, and compresses all but the
// raw ones.
package block

import "encoding/binary"

// Layout is the arrangement of a run's streams.
type Layout byte

// The Layout values. Their numbers are part of the stored format.
const (
	RowLayout Layout = iota
	ColumnLayout
)

const (
	maxRunEvents = 1 << 14
	// A run ends with the event that makes its uncompressed size exceed maxRunBytes.
	maxRunBytes = 128 << 10
	// maxSharedPrefix limits prefix compression, which bounds a run's decoded size.
	maxSharedPrefix = 255
)

// The fixed streams, in their stored order. The field streams follow them.
const (
	addressStream = iota // a raw (uncompressed) stream
	timeStream
	shapeStream
	stationStream
	signalStream
	positionStream
	fixedStreamCount
)

// The fixed columns, in their stored order. The field columns follow them.
const (
	idColumn = iota
	ssidColumn
	stationExtraColumn
	positionExtraColumn
	fixedColumnCount
)

// These flags form an event's first byte in the shape stream.
const (
	hasID = 1 << iota
	hasRevision
	hasNewShape
	hasStations
	hasPosition
)

// A value starts with a varint whose low bits are one of these codes.
const (
	deltaCode      = 0b0   // the zigzag-encoded difference from the column's previous number
	dictionaryCode = 0b01  // an index among the column's earlier strings
	literalCode    = 0b011 // the length of the prefix shared with the column's previous string; the suffix follows
	specialCode    = 0b111 // one of the kinds below
)

const (
	falseValue = iota
	trueValue
	numberValue // the number's scale and digits follow
	bigValue
	compositeValue
	uuidValue // the value is 16 bytes in the raw stream
	hexValue  // a byte count follows, and the bytes are in the raw stream
)

// A position starts with a byte that has its source and these flags.
const (
	sourceBits    = 0b111
	isRefined     = 1 << 3
	unitShift     = 4 // the shift of a two-bit field: the power of ten that divides both coordinates
	wholeMetres   = 1 << 6
	hasExtra      = 1 << 7 // this flag applies only to a GPS fix
	isProvisional = 1 << 7 // this flag applies to any position other than a GPS fix
)

// station is an access point, whose network is 0, or a cell tower.
type station struct {
	stationID
	stationDetails
	rssi int16
}

type stationID struct{ network, number uint64 }

// stationDetails are stored only when they differ from the station's previous ones.
type stationDetails struct {
	ssid, extra string
	connected   bool
}

// ColumnNamer names the blocks that one attempt at a maintenance task writes. Names sort by Run, Sequence and index, so a compaction never
// deletes its own output, and a reader that misses a deleted input still reaches the output.
type ColumnNamer struct {
	Run uint32
	// Sequence increases with each attempt, and each time an attempt rewrites a block list.
	Sequence uint32
}

// EncodeColumn returns the column of the block list's new block at index.
func (n ColumnNamer) EncodeColumn(index int) []byte {
	column := binary.BigEndian.AppendUint32(append(make([]byte, 0, 12), compactedKind), n.Run)
	return appendOrdered(appendOrdered(column, uint64(n.Sequence)), uint64(index))
}

// appendOrdered appends n in an order-preserving encoding, which is one byte below 0xff.
func appendOrdered(dst []byte, n uint64) []byte {
	if n < 0xff {
		return append(dst, byte(n))
	}
	return binary.BigEndian.AppendUint32(append(dst, 0xff), uint32(n))
}
