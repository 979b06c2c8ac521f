package schema

// ParseBoolean reads a boolean as JSON, Python or a spreadsheet writes it.
func ParseBoolean(text string) (v Value, ok bool) {
	switch text {
	case "true", "True", "TRUE":
		return Boolean(true), true
	case "false", "False", "FALSE":
		return Boolean(false), true
	}
	return Value{}, false
}
