package cql

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"spoor/internal/testutil"
	"spoor/store"
)

func TestParseURL(t *testing.T) {
	for url, expected := range map[string]target{
		"cassandra://h/Spoor": {hosts: []string{"h:9042"}, port: 9042, keyspace: "spoor"},
		"scylla://me:p%25@/?:w@a:9142,b,[::1]:7/k?dc=east&replication=5&ca=/ca.pem": {
			hosts: []string{"a:9142", "b:9142", "[::1]:7"}, port: 9142, keyspace: "k", user: "me", password: "p%@/?:w",
			datacenter: "east", replication: 5, tls: true, ca: "/ca.pem",
		},
	} {
		if got, err := parseURL(url); err != nil || !reflect.DeepEqual(*got, expected) {
			t.Errorf("%s: got %#v (%v)", url, got, err)
		}
	}
}

func TestInvalidURLErrorsNameCauseAndOmitPassword(t *testing.T) {
	for suffix, expected := range map[string]string{
		"@h":                    "keyspace",
		`@h/a"b`:                "keyspace",
		"@/k":                   "host 1",
		"@a,b:x/k":              "host 2",
		"@h:70000/k":            "port",
		"%zz@h/k":               "%25",
		"/k":                    "host 1",
		"@h/k?replicas=3":       `unknown option "replicas"`,
		"@h/k?replication=0":    "positive integer",
		"@h/k?dc=a&dc=b":        "one value",
		"@h/k?cert=c":           "set together",
		"@h/k?tls=maybe":        "must be true",
		"@h/k?tls=false&ca=pem": "must be true",
	} {
		_, err := parseURL("scylla://me:hunter2" + suffix)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, expected %q", suffix, err, expected)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("scylla://me:secret@a:9142,b/k?dc=it's&replication=3")
	f.Fuzz(func(t *testing.T, url string) {
		text, err := GenerateDDL(url, nil)
		if err == nil && strings.Count(text, "'")%2 != 0 {
			t.Fatalf("unbalanced quote in %s", text)
		}
	})
}

func TestUnresponsiveOrStoppedServerIsUnavailable(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	url := fmt.Sprintf("scylla://me:hunter2@%s/k", listener.Addr())
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, timeoutErr := Open(ctx, url, nil, true)
	testutil.RequireNoError(t, listener.Close())
	_, dialErr := Open(t.Context(), url, nil, true)
	for _, err := range []error{timeoutErr, dialErr} {
		if !errors.Is(err, store.ErrUnavailable) || !strings.Contains(err.Error(), listener.Addr().String()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, expected ErrUnavailable with the address and no password", err)
		}
	}
	if results := Diagnose(t.Context(), url, nil); len(results) != 1 || results[0].Problem == "" || results[0].Hint == "" {
		t.Errorf("got %v, expected one unreachable host", results)
	}
}
