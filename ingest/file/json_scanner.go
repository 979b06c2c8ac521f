package file

type scanState uint8

const (
	scanIncomplete scanState = iota
	scanComplete
	scanInvalid
)

// jsonScanner incrementally finds the end of a JSON value. It stops at the first structural error, so that a truncated record does not
// consume the following ones.
type jsonScanner struct {
	state             scanState
	newlineCount      int64
	depth             int
	arrayBits         uint64 // bit i is set if the container i levels up is an array
	previous          byte   // the last byte outside a string that was not space
	inString, escaped bool
}

// maxTrackedDepth is the width of arrayBits, which exceeds the nesting limit of events.
const maxTrackedDepth = 64

// scan returns the length of the prefix of data that belongs to the value.
func (s *jsonScanner) scan(data []byte) int {
	for i, c := range data {
		if s.inString && c != '\n' {
			s.inString, s.escaped = s.escaped || c != '"', !s.escaped && c == '\\'
			continue
		}
		switch c {
		case ' ', '\t', '\r':
			continue
		case '\n':
			if s.depth == 0 && !s.inString {
				return s.endScan(scanComplete, i)
			}
			if s.inString || s.depth > maxTrackedDepth {
				return s.endScan(scanInvalid, i)
			}
			s.newlineCount++
			continue
		case '"':
			s.inString = true
		case ',':
			if s.depth == 0 {
				return s.endScan(scanComplete, i)
			}
		case '{', '[':
			if s.previous != 0 && s.previous != ':' && s.previous != '[' && (s.previous != ',' || s.arrayBits&1 == 0 && s.depth <= maxTrackedDepth) {
				return s.endScan(scanInvalid, i)
			}
			if s.depth++; s.depth <= maxTrackedDepth {
				if s.arrayBits <<= 1; c == '[' {
					s.arrayBits |= 1
				}
			}
		case '}', ']':
			if s.depth == 0 {
				return s.endScan(scanComplete, i)
			}
			if s.depth <= maxTrackedDepth {
				s.arrayBits >>= 1
			}
			if s.depth--; s.depth == 0 {
				return s.endScan(scanComplete, i+1)
			}
		}
		s.previous = c
	}
	return len(data)
}

func (s *jsonScanner) endScan(state scanState, n int) int {
	s.state = state
	return n
}
