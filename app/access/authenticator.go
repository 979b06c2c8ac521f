package access

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"spoor/store"
)

// Authentication and authorization errors.
var (
	ErrNoKey       = errors.New("an API key is required")
	ErrInvalidKey  = errors.New("the API key is unknown or has been revoked")
	ErrForbidden   = errors.New("forbidden")
	ErrRateLimited = errors.New("the API key exceeded its rate limit")
)

// Principal is an authenticated caller.
type Principal struct {
	Key
	// Actor identifies the principal in the audit log.
	Actor string
	// Keyless is set for the local user of a store that has never had a key.
	Keyless bool

	limiter *rate.Limiter
}

// RequireScope returns ErrForbidden unless the principal has scope s.
func (p *Principal) RequireScope(s Scope) error {
	if p.HasScope(s) {
		return nil
	}
	return fmt.Errorf("%w: the request requires a key with the scope %s", ErrForbidden, s)
}

// ConsumeRateToken charges one request to the key's rate limit. With ErrRateLimited it returns the retry delay.
func (p *Principal) ConsumeRateToken() (time.Duration, error) {
	if p.limiter == nil || p.limiter.Allow() {
		return 0, nil
	}
	wait := time.Duration((1 - p.limiter.Tokens()) / p.Rate * float64(time.Second))
	return wait, fmt.Errorf("%w of %g requests per second", ErrRateLimited, p.Rate)
}

// Authenticator authenticates the requests of one listener.
type Authenticator struct {
	keys           *Keys
	localPrincipal *Principal // localPrincipal is nil on a public address, which always requires a key
}

// NewAuthenticator returns an Authenticator for a listener. public means that other machines can reach it.
func (k *Keys) NewAuthenticator(public bool) *Authenticator {
	if public {
		return &Authenticator{keys: k}
	}
	return &Authenticator{k, &Principal{Scopes: []Scope{Admin}, Actor: "local", Keyless: true}}
}

// NewAuthenticatorForAddress returns an Authenticator for HOST:PORT. A non-loopback address requires an active key in the store.
func (k *Keys) NewAuthenticatorForAddress(ctx context.Context, address string) (*Authenticator, error) {
	r, err := k.getSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	public := !IsLoopback(address)
	if public && len(r.active) == 0 {
		return nil, NewKeyRequiredError(address)
	}
	return k.NewAuthenticator(public), nil
}

// Authenticate returns the principal for secret, which may be empty. Loopback needs no key until the store's first key is created. Revoking
// the last key does not disable authentication.
func (a *Authenticator) Authenticate(ctx context.Context, secret string) (*Principal, error) {
	r, err := a.keys.getSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	return a.findPrincipal(r, secret)
}

// AuthenticateCached uses the last loaded keys, for when the store is unavailable. known is false if none were loaded.
func (a *Authenticator) AuthenticateCached(secret string) (h *Principal, known bool, err error) {
	if r := a.keys.lastSnapshot.Load(); r != nil {
		h, err = a.findPrincipal(r, secret)
		return h, true, err
	}
	return nil, false, nil
}

func (a *Authenticator) findPrincipal(r *keySnapshot, secret string) (*Principal, error) {
	if !r.hasEverHadKey && a.localPrincipal != nil {
		return a.localPrincipal, nil
	}
	if secret == "" {
		return nil, ErrNoKey
	}
	if h := r.active[sha256.Sum256([]byte(secret))]; h != nil {
		return h, nil
	}
	return nil, ErrInvalidKey
}

// Authorize checks that secret has the Write scope. It implements gateway.Options.Authorize; its error is safe to send to clients.
func (a *Authenticator) Authorize(secret string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	r, err := a.keys.getSnapshot(ctx)
	if err != nil {
		return fmt.Errorf("%w, so the API key cannot be verified: retry later", store.ErrUnavailable)
	}
	h, err := a.findPrincipal(r, secret)
	if err != nil {
		return err
	}
	return h.RequireScope(Write)
}

// IsLoopback reports whether address, HOST or HOST:PORT, is localhost or a loopback IP. It does no DNS lookup, since a domain's owner can
// resolve it to 127.0.0.1.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]")
	}
	if strings.EqualFold(host, "localhost") {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.Unmap().IsLoopback()
}

// NewKeyRequiredError returns the error for listening on a non-loopback address without an API key.
func NewKeyRequiredError(address string) error {
	return fmt.Errorf("address %s is reachable from other machines, and the store has no key: create one with `spoor key create NAME --scope admin`, or listen on 127.0.0.1", address)
}

// CheckLocalOrigin returns ErrForbidden for a cross-origin request or a non-loopback Host. allowNavigation permits top-level navigation,
// whose response the originating page cannot read.
func CheckLocalOrigin(r *http.Request, allowNavigation bool) error {
	if !IsLoopback(r.Host) {
		return fmt.Errorf("%w: a server with no keys requires a Host header of localhost or a loopback address, got %.60q", ErrForbidden, r.Host)
	}
	isCrossOrigin := false
	if origin := r.Header["Origin"]; len(origin) > 0 {
		_, host, _ := strings.Cut(origin[0], "://")
		isCrossOrigin = !strings.EqualFold(host, r.Host)
	}
	if site := r.Header["Sec-Fetch-Site"]; len(site) > 0 && site[0] != "same-origin" && site[0] != "none" {
		isCrossOrigin = isCrossOrigin || !allowNavigation || r.Header.Get("Sec-Fetch-Dest") != "document"
	}
	if isCrossOrigin {
		return fmt.Errorf("%w: a server with no keys rejects cross-origin requests (Origin %.60q, Sec-Fetch-Site %.20q)", ErrForbidden, r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site"))
	}
	return nil
}
