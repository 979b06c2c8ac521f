package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"spoor/app/access"
	"spoor/query"
	"spoor/store"
)

// scope is the permission that a route requires. The zero value is admin.
type scope = access.Scope

const (
	scopePublic  = access.Public
	scopeWrite   = access.Write
	scopeRead    = access.Read
	scopeCount   = access.Count
	scopeMembers = access.Members
	scopeRules   = access.Rules
	scopeMonitor = access.Monitor
	scopeAnyKey  = access.AnyKey
)

func getBearerToken(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// authorize authenticates the request, and checks its scope, rate limit and rule allowlist.
func (c *call) authorize() (err error) {
	required := c.route.scope
	if required == scopePublic {
		return c.authorizePublic()
	}
	if c.principal, err = c.authenticate(getBearerToken(c.r)); errors.Is(err, access.ErrNoKey) && c.route.getFallbackKey != nil {
		var secret string
		if secret, err = c.route.getFallbackKey(c); err == nil {
			c.principal, err = c.authenticate(secret)
		}
	}
	if err != nil {
		return err
	}
	if c.principal.Keyless {
		return access.CheckLocalOrigin(c.r, false)
	}
	if c.retryAfter, err = c.principal.ConsumeRateToken(); err != nil {
		return err
	}
	if err := c.principal.RequireScope(required); err != nil {
		return err
	}
	if required == scopeCount && !c.principal.HasScope(scopeMembers) {
		c.ctx = query.WithCountOnly(c.ctx)
	}
	if required == scopeRules && !c.principal.CanCallRule(c.r.PathValue("name")) {
		return fmt.Errorf("%w: this key may call only the rules %s", access.ErrForbidden, strings.Join(c.principal.Rules, ", "))
	}
	return nil
}

// authorizePublic rejects only cross-origin requests to a server with no keys. Health probes do not block on the store.
func (c *call) authorizePublic() error {
	originErr := access.CheckLocalOrigin(c.r, true)
	if originErr == nil {
		return nil
	}
	_, _, err := c.api.authenticator.AuthenticateCached("")
	if err == nil {
		_, err = c.authenticate("")
	}
	if errors.Is(err, access.ErrNoKey) {
		return nil
	}
	return originErr
}

func (c *call) authenticate(secret string) (*access.Principal, error) {
	if c.route.scope != scopeMonitor {
		return c.api.authenticator.Authenticate(c.ctx, secret)
	}
	// Metrics must stay readable while the store returns ErrUnavailable.
	ctx, cancel := context.WithTimeout(c.ctx, time.Second)
	defer cancel()
	principal, err := c.api.authenticator.Authenticate(ctx, secret)
	if errors.Is(err, store.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
		if principal, known, err := c.api.authenticator.AuthenticateCached(secret); known {
			return principal, err
		}
	}
	return principal, err
}
