// Package testutil has the helpers that tests of several packages share.
package testutil

import (
	"testing"
	"time"
)

// WaitUntil polls condition until it is true, and fails the test on timeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !pollCondition(condition) {
		t.Fatalf("timed out waiting for %s", description)
	}
}

// WaitForSuccess polls operation until it returns nil, and fails the test with its last error on timeout.
func WaitForSuccess(t testing.TB, operation func() error) {
	t.Helper()
	var err error
	if !pollCondition(func() bool { err = operation(); return err == nil }) {
		t.Fatalf("timed out: %v", err)
	}
}

func pollCondition(condition func() bool) bool {
	const timeout = 3 * time.Minute // the timeout allows for the restart of a cluster's server
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
