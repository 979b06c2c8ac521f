// Package servertest provides an HTTP server for tests.
package servertest

import (
	"net/http/httptest"
	"testing"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/app/server"
	"spoor/internal/testutil"
)

// StartServer starts the API on loopback, over an empty store in memory, and returns its URL and an admin key.
func StartServer(t *testing.T) (url, key string) {
	t.Helper()
	e := enginetest.New(t, enginetest.Options{})
	_, key, err := e.Keys.Create(t.Context(), access.Key{Name: "test", Scopes: []access.Scope{access.Admin}})
	testutil.RequireNoError(t, err)
	server := httptest.NewServer(server.New(e.Engine, server.Options{}))
	t.Cleanup(server.Close)
	return server.URL, key
}
