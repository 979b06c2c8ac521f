package schema

import "bytes"

// ReplaceNonFinite returns text with null for each bare NaN, Infinity and -Infinity. Python writes them, although they are not JSON, so
// one would invalidate a whole batch of events. If there is none, it returns text itself.
func ReplaceNonFinite(text []byte) []byte {
	var replaced []byte
	copiedBytes, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case !inString && (c == 'N' || c == 'I' || c == '-'):
			for _, literal := range [...]string{"NaN", "Infinity", "-Infinity"} {
				if bytes.HasPrefix(text[i:], []byte(literal)) {
					replaced = append(append(replaced, text[copiedBytes:i]...), "null"...)
					copiedBytes, i = i+len(literal), i+len(literal)-1
					break
				}
			}
		}
	}
	if replaced == nil {
		return text
	}
	return append(replaced, text[copiedBytes:]...)
}
