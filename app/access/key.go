// Package access authenticates and authorizes requests: by address until a store's first API key is created, then by key.
package access

import (
	"fmt"
	"slices"
	"strings"

	"spoor/schema"
)

// Scope is a permission of an API key.
type Scope int

// The scopes. Admin is the zero value, so a route with no explicit scope requires it.
const (
	Admin   Scope = iota // Admin permits all operations
	Write                // Write permits storing events
	Read                 // Read permits reading entities
	Count                // Count permits counting segments
	Members              // Members permits listing segment members, and implies Count
	Rules                // Rules permits calling named rules
	Monitor              // Monitor permits reading metrics
	// Public marks routes that require no key. It cannot be granted to a key.
	Public
	// AnyKey marks routes that accept every valid key.
	AnyKey
)

func getScopeNames() []string {
	return []string{"admin", "write", "read", "count", "members", "rules", "monitor", "public", "any"}
}

func (s Scope) String() string { return getScopeNames()[s] }

// MarshalText returns the scope's name.
func (s Scope) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses the name of a grantable scope.
func (s *Scope) UnmarshalText(text []byte) error {
	names := getScopeNames()[:Public]
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("unknown scope %.30q: expected one of %s", text, strings.Join(names, ", "))
	}
	*s = Scope(i)
	return nil
}

// Key is an API key's metadata, without its secret.
type Key struct {
	ID     string  `json:"id"`
	Name   string  `json:"name"`
	Scopes []Scope `json:"scopes"`
	// Rules, if not empty, is the allowlist of rules that the key may call.
	Rules []string `json:"rules,omitempty"`
	// Rate is the maximum requests per second on each server. Zero means unlimited.
	Rate float64 `json:"rate,omitempty"`
	// MinCount is set for a key that may count and may not list members. Its counts are noisy multiples of it.
	MinCount uint64      `json:"min_count,omitempty"`
	Created  schema.Time `json:"created"`
	Revoked  schema.Time `json:"revoked,omitempty"`
}

// HasScope reports whether the key's scopes grant required.
func (k *Key) HasScope(required Scope) bool {
	return required == Public || required == AnyKey || slices.ContainsFunc(k.Scopes, func(s Scope) bool {
		return s == required || s == Admin || s == Members && required == Count
	})
}

// CanCallRule reports whether the key may call a rule.
func (k *Key) CanCallRule(rule string) bool {
	return k.HasScope(Rules) && (len(k.Rules) == 0 || slices.Contains(k.Rules, rule))
}
