package block

import "encoding/hex"

const uuidLength = 36

// nibbles maps a lower-case hex digit to its value, and any other byte to 0xff.
var nibbles = func() (table [256]byte) {
	for c := range table {
		table[c] = 0xff
	}
	for value, c := range "0123456789abcdef" {
		table[c] = byte(value)
	}
	return table
}()

// appendDecodedHex appends the decoding of text if it is lower-case hex. Upper case is rejected, since it would not round-trip.
func appendDecodedHex(dst []byte, text string) ([]byte, bool) {
	start := len(dst)
	for i := 1; i < len(text); i += 2 {
		high, low := nibbles[text[i-1]], nibbles[text[i]]
		if high|low == 0xff {
			return dst[:start], false
		}
		dst = append(dst, high<<4|low)
	}
	return dst, true
}

func packUUID(dst []byte, text string) ([]byte, bool) {
	if len(text) != uuidLength || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return dst, false
	}
	var combinedBits byte
	decodePair := func(offset int) byte {
		high, low := nibbles[text[offset]], nibbles[text[offset+1]]
		combinedBits |= high | low
		return high<<4 | low
	}
	extended := append(dst, decodePair(0), decodePair(2), decodePair(4), decodePair(6), decodePair(9), decodePair(11), decodePair(14), decodePair(16),
		decodePair(19), decodePair(21), decodePair(24), decodePair(26), decodePair(28), decodePair(30), decodePair(32), decodePair(34))
	return extended, combinedBits != 0xff
}

func appendUUID(dst, packed []byte) []byte {
	var digits [32]byte
	var text [uuidLength]byte
	hex.Encode(digits[:], packed)
	copy(text[:8], digits[:8])
	copy(text[9:13], digits[8:12])
	copy(text[14:18], digits[12:16])
	copy(text[19:23], digits[16:20])
	copy(text[24:], digits[20:])
	text[8], text[13], text[18], text[23] = '-', '-', '-', '-'
	return append(dst, text[:]...)
}
