package file

import (
	"strconv"
	"strings"

	"github.com/go-faster/jx"

	"spoor/schema"
)

// convertPythonLiteral rewrites a list or a struct, as pandas and DuckDB write them to CSV, with the tokens of JSON. The caller validates
// the result.
func convertPythonLiteral(text string) []byte {
	dst := make([]byte, 0, len(text))
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		first := text[0]
		// NumPy separates an array's items with white space.
		if len(dst) > 0 && !strings.ContainsRune(",:]}", rune(first)) && !strings.ContainsRune(",:[{", rune(dst[len(dst)-1])) {
			dst = append(dst, ',')
		}
		switch first {
		case '[', ']', '{', '}', ',', ':':
			dst, text = append(dst, first), text[1:]
		case '\'', '"':
			content, remaining, ok := cutPythonString(text[1:], first)
			if !ok {
				return nil
			}
			dst, text = schema.AppendString(dst, content), remaining
		default:
			end := strings.IndexAny(text, ",[]{}'")
			if end < 0 {
				return nil
			}
			dst, text = appendBareWord(dst, strings.TrimSpace(text[:end])), text[end:]
		}
	}
	return dst
}

// cutPythonString decodes text up to the closing quote.
func cutPythonString(text string, quote byte) (content, remaining string, ok bool) {
	var decoded strings.Builder
	for text != "" && text[0] != quote {
		if text[0] != '\\' {
			decoded.WriteByte(text[0])
			text = text[1:]
			continue
		}
		character, _, tail, err := strconv.UnquoteChar(text, quote)
		if err != nil {
			return "", "", false
		}
		decoded.WriteRune(character)
		text = tail
	}
	remaining, ok = strings.CutPrefix(text, string(quote))
	return decoded.String(), remaining, ok
}

// appendBareWord appends a constant, a number, or a string that DuckDB did not need to quote.
func appendBareWord(dst []byte, word string) []byte {
	if call, isNumPyScalar := strings.CutPrefix(word, "np."); isNumPyScalar { // such as np.int64(-60)
		if _, argument, ok := strings.Cut(call, "("); ok {
			word = strings.TrimSuffix(argument, ")")
		}
	}
	switch word {
	case "None", "NULL", "nan", "<NA>":
		return append(dst, "null"...)
	case "True", "False":
		word = strings.ToLower(word)
	}
	if jx.Valid([]byte(word)) {
		return append(dst, word...)
	}
	return schema.AppendString(dst, word)
}
