package geolocate

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"spoor/schema"
)

// Number is a JSON number, or a string that has one, such as "02". It is of kind None if it is absent, null or an empty string.
type Number struct{ schema.Value }

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(data []byte) error {
	var v schema.Value
	if err := json.Unmarshal(data, &v); err != nil {
		return err
	}
	if n.Value = v.AsNumber(); n.Kind == schema.None && v.String() != "" {
		return fmt.Errorf("%.40s is not a number", data)
	}
	return nil
}

// Boolean is true or false, 1 or 0, or a string that has one of those.
type Boolean bool

// UnmarshalJSON implements json.Unmarshaler.
func (b *Boolean) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseBool(strings.Trim(string(data), `"`))
	if err != nil {
		return fmt.Errorf("%.40s is not a boolean", data)
	}
	*b = Boolean(value)
	return nil
}
