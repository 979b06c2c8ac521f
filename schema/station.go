package schema

import "strconv"

// MAC is a 48-bit hardware address.
type MAC uint64

// Append appends the address in lower case with colons.
func (m MAC) Append(dst []byte) []byte {
	const hex = "0123456789abcdef"
	return append(dst, hex[m>>44&15], hex[m>>40&15], ':', hex[m>>36&15], hex[m>>32&15], ':', hex[m>>28&15], hex[m>>24&15], ':',
		hex[m>>20&15], hex[m>>16&15], ':', hex[m>>12&15], hex[m>>8&15], ':', hex[m>>4&15], hex[m&15])
}

func (m MAC) String() string { return string(m.Append(nil)) }

// Radio is a generation of mobile network.
type Radio uint8

// The Radio values. Their numbers are part of the stored format.
const (
	GSM Radio = iota + 1
	UMTS
	LTE
	NR
	CDMA
)

func (r Radio) String() string { return [...]string{"", "gsm", "umts", "lte", "nr", "cdma"}[r] }

// CellID identifies a cell tower's cell in a mobile network.
type CellID struct {
	Cell     uint64
	Area     uint32
	MCC, MNC uint16
	Radio    Radio
}

// Site returns the id of an LTE cell's base station (eNodeB): the cell number without its low 8 bits.
func (c CellID) Site() CellID {
	c.Area, c.Cell = 0, c.Cell>>8
	return c
}

// AreaID returns the cell's location or tracking area.
func (c CellID) AreaID() CellID {
	c.Cell = 0
	return c
}

// Append appends the name, such as lte-460-0-4097-20003973.
func (c CellID) Append(dst []byte) []byte {
	dst = append(dst, c.Radio.String()...)
	for _, part := range [...]uint64{uint64(c.MCC), uint64(c.MNC), uint64(c.Area), c.Cell} {
		dst = strconv.AppendUint(append(dst, '-'), part, 10)
	}
	return dst
}

func (c CellID) String() string { return string(c.Append(nil)) }
