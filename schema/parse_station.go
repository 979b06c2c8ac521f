package schema

import (
	"math"
	"strconv"
	"strings"
)

const notHex = 0xff

// hexValue maps a byte to its value as a hexadecimal digit, or to notHex.
var hexValue = func() (table [256]byte) {
	for c := range table {
		table[c] = notHex
	}
	for value := range byte(16) {
		table["0123456789abcdef"[value]], table["0123456789ABCDEF"[value]] = value, value
	}
	return table
}()

// ParseMAC parses an address in either case, with colons, dashes, dots, spaces or no separator, and with optional leading zeros in octets.
func ParseMAC(text string) (MAC, bool) {
	if len(text) == 17 && text[2] == ':' && text[5] == ':' && text[8] == ':' && text[11] == ':' && text[14] == ':' {
		var mac MAC
		var seen byte
		for i := 0; i < 16; i += 3 {
			high, low := hexValue[text[i]], hexValue[text[i+1]]
			mac, seen = mac<<8|MAC(high<<4|low), seen|high|low
		}
		if seen == notHex {
			return 0, false
		}
		return mac, true
	}
	return parseGroupedMAC(strings.TrimSpace(text))
}

func parseGroupedMAC(text string) (MAC, bool) {
	separator := ":"
	if at := strings.IndexAny(text, ":-. _"); at >= 0 {
		separator = text[at : at+1]
	} else {
		text = strings.TrimPrefix(text, "0x")
	}
	groups := strings.Count(text, separator) + 1
	if 6%groups != 0 {
		return 0, false
	}
	width := 12 / groups
	var mac MAC
	for group := range strings.SplitSeq(text, separator) {
		n, err := strconv.ParseUint(group, 16, 64)
		// Only octets may omit leading zeros; "10.0.1" and "1-2" are not addresses.
		if err != nil || len(group) > width || len(group) < width && groups != 6 {
			return 0, false
		}
		mac = mac<<(4*width) | MAC(n)
	}
	return mac, true
}

// Valid reports whether m can identify an access point. It ignores the multicast and local bits, which anonymisation randomises.
func (m MAC) Valid() bool {
	const withoutPermission, broadcast = 0x02_00_00_00_00_00, 1<<48 - 1
	return m != 0 && m != withoutPermission && m < broadcast
}

// ParseRadio reads the name of a radio, or of a technology that runs on it, in
// either case.
func ParseRadio(text string) (Radio, bool) {
	if text == "lte" {
		return LTE, true
	}
	var buf [48]byte
	name := strings.TrimPrefix(string(copyLowercase(buf[:], strings.TrimSpace(text))), "ctradioaccesstechnology")
	switch strings.TrimPrefix(name, "network_type_") {
	case "gsm", "2g", "gprs", "edge", "geran":
		return GSM, true
	case "umts", "3g", "wcdma", "w-cdma", "utran", "hspa", "hspa+", "hspap", "hsdpa", "hsupa", "tdscdma", "td-scdma", "td_scdma":
		return UMTS, true
	case "lte", "4g", "4g+", "lte+", "lte-a", "lte_ca", "lte-m", "ltem", "cat-m", "catm", "nbiot", "nb-iot", "eutran", "e-utran":
		return LTE, true
	case "nr", "5g", "5gnr", "5g nr", "5g-nr", "5g_nr", "nrsa", "nr_sa", "nrnsa", "nr_nsa":
		return NR, true
	case "cdma", "cdma2000", "cdma1x", "1xrtt", "evdo", "evdo_0", "evdo_a", "evdo_b", "ehrpd":
		return CDMA, true
	}
	return 0, false
}

// copyLowercase copies text into buf, truncated to fit, with ASCII in lower case.
func copyLowercase(buf []byte, text string) []byte {
	buf = buf[:copy(buf, text)]
	for i, c := range buf {
		if c-'A' < 26 {
			buf[i] = c + 'a' - 'A'
		}
	}
	return buf
}

// Valid reports whether c's fields are in range for its radio. For unknown fields, modems report 0 or all ones, and Android math.MaxInt32.
func (c CellID) Valid() bool {
	mncLimit, areaLimit, cellLimit := uint16(1000), uint32(1<<16-1), uint64(1<<28-1)
	switch c.Radio {
	case UMTS, LTE:
	case GSM:
		cellLimit = 1<<16 - 1
	case NR:
		areaLimit, cellLimit = 1<<24-1, 1<<36-1
	case CDMA:
		mncLimit, cellLimit = 1<<15, 1<<16-1
	default:
		return false
	}
	return c.MCC > 0 && c.MCC < 1000 && c.MNC < mncLimit &&
		(c.Area > 0 || c.Radio == CDMA) && c.Area < areaLimit &&
		c.Cell > 0 && c.Cell < cellLimit && c.Cell != math.MaxInt32
}

// ParseCellID reads a name such as lte-460-0-4097-20003973. It does not check
// that the cell is Valid.
func ParseCellID(text string) (CellID, bool) {
	var parts [4]uint64
	remaining := strings.TrimSpace(text)
	for i := len(parts) - 1; i >= 0; i-- { // split from the right, since a radio name may contain a dash
		at := strings.LastIndexByte(remaining, '-')
		n, err := strconv.ParseUint(remaining[at+1:], 10, [...]int{16, 16, 32, 64}[i])
		if at < 0 || err != nil {
			return CellID{}, false
		}
		parts[i], remaining = n, remaining[:at]
	}
	radio, ok := ParseRadio(remaining)
	if !ok {
		return CellID{}, false
	}
	return CellID{Radio: radio, MCC: uint16(parts[0]), MNC: uint16(parts[1]), Area: uint32(parts[2]), Cell: parts[3]}, true
}
