package access_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spoor/app/access"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/store"
)

func createKey(t *testing.T, e *enginetest.Engine, name string, scopes ...access.Scope) (access.Key, string) {
	t.Helper()
	key, secret, err := e.Keys.Create(t.Context(), access.Key{Name: name, Scopes: scopes})
	testutil.RequireNoError(t, err)
	return key, secret
}

func TestFindLocatesKeyBySecret(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	key, secret := createKey(t, e, "one", access.Write)
	createKey(t, e, "two", access.Write)
	if found, err := e.Keys.Find(t.Context(), secret); err != nil || found.ID != key.ID {
		t.Errorf("found %v, %v", found, err)
	}
}

func TestOnlyLoopbackAllowsUnauthenticatedAccess(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	for _, address := range []string{"127.0.0.1:1", "127.8.8.8:0", "[::1]:1", "localhost:80", "[::ffff:127.0.0.1]:1"} {
		if authenticator, err := e.Keys.NewAuthenticatorForAddress(t.Context(), address); err != nil || authenticator.Authorize("") != nil {
			t.Errorf("%s requires a key: %v", address, err)
		}
	}
	public := []string{":8080", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "spoor.example:1", "localhost.example:1", ""}
	expectRejected := func(expected bool) {
		t.Helper()
		for _, address := range public {
			if _, err := e.Keys.NewAuthenticatorForAddress(t.Context(), address); (err != nil) != expected {
				t.Errorf("%q: %v", address, err)
			}
		}
	}
	expectRejected(true)
	key, _ := createKey(t, e, "one", access.Write)
	expectRejected(false)
	testutil.RequireNoError(t, e.Keys.Revoke(t.Context(), key.ID))
	expectRejected(true)
}

func TestRevocationReachesEveryServerAndKeepsAuthenticationRequired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := enginetest.New(t, enginetest.Options{})
		other := enginetest.New(t, e.Options)
		authenticators := []*access.Authenticator{other.Keys.NewAuthenticator(false), other.Keys.NewAuthenticator(true)}
		expectAuthorizeError := func(secret string, expected error) {
			t.Helper()
			for _, authenticator := range authenticators {
				if err := authenticator.Authorize(secret); !errors.Is(err, expected) {
					t.Errorf("got %v, want %v", err, expected)
				}
			}
		}
		if err := authenticators[0].Authorize(""); err != nil {
			t.Error(err)
		}
		writer, secret := createKey(t, e, "writer", access.Write)
		reader, readSecret := createKey(t, e, "reader", access.Read)
		time.Sleep(2 * time.Second)
		expectAuthorizeError(secret, nil)
		expectAuthorizeError(readSecret, access.ErrForbidden)
		testutil.RequireNoError(t, errors.Join(e.Keys.Revoke(t.Context(), writer.ID), e.Keys.Revoke(t.Context(), reader.ID)))
		time.Sleep(2 * time.Second)
		expectAuthorizeError(secret, access.ErrInvalidKey)
		expectAuthorizeError("", access.ErrNoKey)
	})
}

func TestSecretIsNotStored(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	key, secret := createKey(t, e, "one", access.Admin)
	containsKeyID := false
	err := e.Options.Store.Scan(t.Context(), store.Control, store.NewFullSplit(), func(c store.Cell) error {
		if containsKeyID = containsKeyID || bytes.Contains(c.Value, []byte(key.ID)); bytes.Contains(c.Value, []byte(secret[len(secret)-20:])) {
			t.Error("the secret is in the store")
		}
		return nil
	})
	if err != nil || !containsKeyID {
		t.Errorf("the key was not found: %v", err)
	}
}

func TestCreateRejectsInvalidKeys(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	createKey(t, e, "taken", access.Read)
	read := []access.Scope{access.Read}
	for _, key := range []access.Key{
		{Name: "taken", Scopes: read}, {Name: "a b", Scopes: read}, {Name: strings.Repeat("é", 65), Scopes: read}, {Name: "a"}, {Name: "a", Scopes: read, Rate: -1},
		{Name: "a", Scopes: read, Rules: []string{"r"}}, {Name: "a", Scopes: []access.Scope{access.Admin}, Rules: []string{"r"}},
	} {
		if _, _, err := e.Keys.Create(t.Context(), key); err == nil {
			t.Errorf("invalid key %+v was created", key)
		}
	}
	if new(access.Scope).UnmarshalText([]byte("public")) == nil {
		t.Error("UnmarshalText accepted the scope public")
	}
}
