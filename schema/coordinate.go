package schema

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Axis is latitude or longitude.
type Axis uint8

// The axes.
const (
	Latitude Axis = iota
	Longitude
)

// CoordinateScale is the power of ten by which a sender multiplies degrees, such as e7. Empty means degrees.
type CoordinateScale string

// Validate returns an error unless c is empty or from e1 to e9.
func (c CoordinateScale) Validate() error {
	if c != "" && (len(c) != 2 || c[0]|0x20 != 'e' || c[1] < '1' || c[1] > '9') {
		return fmt.Errorf("unknown coordinate scale %.40q: use e7 for degrees times 10,000,000, or another of e1 to e9", string(c))
	}
	return nil
}

func (c CoordinateScale) getDivisor() float64 {
	if c == "" {
		return 1
	}
	return math.Pow10(int(c[1] - '0'))
}

var (
	// Degrees, then optional minutes and seconds, with a hemisphere before or after them.
	degreesPattern = regexp.MustCompile(`^([NSEW]?) ?(-?)(\d+(?:[.,]\d+)?)(?:[°º] ?(?:(\d\d?(?:[.,]\d+)?)['′] ?(?:(\d\d?(?:[.,]\d+)?)(?:["″]|''))?)?)? ?([NSEW]?)$`)
	pointPattern   = regexp.MustCompile(`^(?i:(?:SRID=4326;)?POINT(?: ?Z)?) ?\( ?(\S+) (\S+?)(?: -?[\d.]+)? ?\)$`)
	// The names of a field that has the hemisphere, in lower case and without punctuation.
	hemisphereNamePatterns = [...]*regexp.Regexp{
		Latitude:  regexp.MustCompile(`^(?:gps)?(?:ns(?:indicator)?|northsouth|lat(?:itude)?(?:ns|dir|direction|hem|hemisphere|ref))$`),
		Longitude: regexp.MustCompile(`^(?:gps)?(?:ew(?:indicator)?|eastwest|(?:lon|lng|long|longitude)(?:ew|dir|direction|hem|hemisphere|ref))$`),
	}
	namePunctuation = strings.NewReplacer("/", "", "_", "", "-", "", " ", "")
)

// ParseDegrees parses a number, or text such as 33.8688S or 33°52'7.7"S. It returns NaN for any other value.
func (a Axis) ParseDegrees(v Value) float64 {
	degrees := v.toFloatOrNaN()
	if !math.IsNaN(degrees) || v.Kind != String {
		return degrees
	}
	match := degreesPattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(v.Text)))
	if match == nil {
		return degrees
	}
	degrees = 0
	for i, digits := range match[3:6] {
		part, _ := strconv.ParseFloat(strings.Replace(digits, ",", ".", 1), 64) // 0 if absent
		if i > 0 && part >= 60 {
			return math.NaN()
		}
		degrees += part / math.Pow(60, float64(i))
	}
	if match[2] != "" {
		degrees = -degrees
	}
	if hemisphere := match[1] + match[6]; hemisphere != "" {
		var ok bool
		if degrees, ok = a.ApplyHemisphere(degrees, hemisphere); !ok {
			return math.NaN()
		}
	}
	return degrees
}

// ApplyHemisphere gives degrees the sign of a hemisphere such as S or south. ok is false if the axis has no such hemisphere, or if it
// contradicts a minus sign.
func (a Axis) ApplyHemisphere(degrees float64, hemisphere string) (_ float64, ok bool) {
	names := [...][2]string{Latitude: {"north", "south"}, Longitude: {"east", "west"}}[a]
	isNamed := func(name string) bool {
		return strings.EqualFold(hemisphere, name[:1]) || strings.EqualFold(hemisphere, name)
	}
	if isNamed(names[1]) {
		return -math.Abs(degrees), true
	}
	return degrees, isNamed(names[0]) && degrees >= 0
}

// IsHemisphereName reports whether a field or column with this name, such as N/S or lat_dir, has the axis's hemisphere.
func (a Axis) IsHemisphereName(name string) bool {
	if len(name) < 2 || !strings.ContainsRune("eglnEGLN", rune(name[0])) {
		return false
	}
	return hemisphereNamePatterns[a].MatchString(namePunctuation.Replace(strings.ToLower(name)))
}

// parsePoint parses a WKT point, whose longitude comes first, and ignores its altitude. It returns NaN for any other text.
func parsePoint(text string) (lat, lon float64) {
	match := pointPattern.FindStringSubmatch(text)
	if match == nil {
		return math.NaN(), math.NaN()
	}
	return Text(match[2]).toFloatOrNaN(), Text(match[1]).toFloatOrNaN()
}
