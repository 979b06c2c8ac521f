package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"spoor/internal/wire"
)

// MaxIDBytes is the maximum length of an entity id.
const MaxIDBytes = 512

// NormalizeID returns the canonical form of an entity id: trimmed, with a UUID or MAC address in lower case. It rejects placeholders, which
// would merge unrelated entities; 0 is valid, since many systems number users from 0. Errors never contain a real id.
func NormalizeID(text string) (string, error) {
	if isNormalizedUUIDFast(text) {
		return text, nil
	}
	text = strings.TrimSpace(text)
	bare := unwrapUUID(text)
	switch {
	case !isUUID(bare):
		return normalizeOtherID(text)
	case strings.Trim(bare, "0-") == "" || strings.Trim(bare, "fF-") == "":
		return "", newPlaceholderError(bare)
	}
	return strings.ToLower(bare), nil
}

// isNormalizedUUIDFast accepts most lower-case UUIDs, 10 times faster than parsing them. Any 36 ASCII bytes without upper case are
// canonical if the first and last are distinct hex digits.
func isNormalizedUUIDFast(text string) bool {
	if len(text) != 36 || text[0] == text[35] || hexValue[text[0]]|hexValue[text[35]] == notHex {
		return false
	}
	const notCapital, notASCII = 0x2020202020202020, 0x8080808080808080
	word := func(at int) uint64 { return binary.LittleEndian.Uint64(wire.UnsafeBytes(text)[at:]) }
	a, b, c, d, e := word(0), word(8), word(16), word(24), word(28)
	return a&b&c&d&e&notCapital == notCapital && (a|b|c|d|e)&notASCII == 0
}

func normalizeOtherID(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("the id is empty")
	case len(text) > MaxIDBytes:
		return "", fmt.Errorf("the id is longer than the limit of %d bytes", MaxIDBytes)
	case isPlaceholder(text):
		return "", newPlaceholderError(text)
	case !utf8.ValidString(text):
		return "", errors.New("the id is not valid UTF-8")
	case (len(text) == 12 || len(text) == 32) && isHex(text): // an address or a UUID with no separators
		return strings.ToLower(text), nil
	case !hasMACFormat(text):
		return text, nil
	}
	mac, ok := ParseMAC(text)
	if !ok {
		return text, nil
	}
	if !mac.Valid() {
		return "", newPlaceholderError(text)
	}
	var buf [17]byte
	if canonical := mac.Append(buf[:0]); string(canonical) != text {
		return string(canonical), nil
	}
	return text, nil
}

// hasMACFormat is stricter than ParseMAC, so that ids such as 1-2-3-4-5-6 and 1234-5678-9012 are not rewritten.
func hasMACFormat(text string) bool {
	return len(text) <= 17 && strings.Count(text, ":") == 5 ||
		len(text) == 17 && strings.Count(text, "-") == 5 ||
		len(text) == 14 && text[4] == '.' && text[9] == '.' && strings.ContainsAny(text, "abcdefABCDEF")
}

func newPlaceholderError(text string) error {
	return fmt.Errorf("the id %q is a placeholder, which would merge unrelated entities", text)
}

func isUUID(text string) bool {
	return len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' &&
		isHex(text[:8]) && isHex(text[9:13]) && isHex(text[14:18]) && isHex(text[19:23]) && isHex(text[24:])
}

func unwrapUUID(text string) string {
	if len(text) == 38 && text[0] == '{' && text[37] == '}' {
		return text[1:37]
	}
	return strings.TrimPrefix(text, "urn:uuid:")
}

func isHex(text string) bool {
	var seen byte
	for i := range len(text) {
		seen |= hexValue[text[i]]
	}
	return seen != notHex
}

// isPlaceholder reports whether text is how a language, database or mobile OS formats a missing id.
func isPlaceholder(text string) bool {
	var buf [40]byte
	if len(text) > len(buf) {
		return false
	}
	word := strings.Trim(string(copyLowercase(buf[:], text)), `"'()<>[]{}`)
	switch word {
	case "", "null", "nil", "none", "undefined", "undef", "nan", "nat", "na", "n/a", "#n/a", `\n`, "nothing", "nullptr",
		"missing", "empty", "blank", "void", "unknown", "unset", "not set", "no value", "unavailable", "anonymous",
		"true", "false", "-", "--", "?", "-1", "#value!", "#ref!", "#name?", "#null!", "system.dbnull", "dbnull", "nsnull",
		"optional.empty", "optional(nil", "%!s(<nil", "$null", "invalid reflect.value",
		"0000-0000",        // the placeholder for a withheld advertising id
		"020000000000",     // the MAC address that Android reports to apps without permission
		"9774d56d682e549c": // the ANDROID_ID that many Android 2.2 devices shared
		return true
	}
	// A long run of zeros is a withheld address, IMEI or advertising id; a short one is user 000.
	return text[0] == '[' && strings.HasPrefix(word, "object ") || len(word) >= 12 && strings.Trim(word, "0-") == ""
}
