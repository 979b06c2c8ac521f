package schema

import (
	"errors"
	"fmt"
)

// The reasons that a station is not used.
var (
	errNotStation     = errors.New("it is not an object, a list of objects or a station's name; a cell of a table must have valid JSON")
	errNoBSSID        = errors.New("it has no bssid that is a MAC address: fill wifi.bssid with a mapping")
	errBadBSSID       = errors.New("its bssid is a placeholder")
	errIncompleteCell = errors.New("it needs a known radio, and integers for mcc, mnc, area and cell: fill them with a mapping")
	errBadCell        = errors.New("its mcc, mnc, area or cell is a placeholder, or is out of range for its radio")
)

// Ignored counts the positions or stations that a Decoder could not use, and keeps the first.
type Ignored struct {
	Count   int
	example Field
	reason  error
}

func (i *Ignored) add(example Field, reason error) {
	if i.Count++; i.Count == 1 {
		i.example, i.reason = example, reason
	}
}

// DescribeExample returns the first value and the reason that it was ignored. It must be called before the decoder's Reset.
func (i *Ignored) DescribeExample() string {
	return fmt.Sprintf("%s %.200s: %v", i.example.Name, i.example.Value.AppendJSON(nil), i.reason)
}
