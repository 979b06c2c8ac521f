// Package clienttest tests the client module against the server, which that module must not depend on.
package clienttest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"spoor/app/server/servertest"
	"spoor/internal/testutil"
)

const externalProgram = `package main

import (
	"context"
	"fmt"
	"os"

	"spoor/client"
)

func main() {
	c := &client.Client{URL: os.Getenv("SPOOR_URL"), Key: os.Getenv("SPOOR_API_KEY")}
	receipt, err := c.Send(context.Background(), client.Event{"device": "p1", "time": "2026-03-01T00:00:00Z"})
	fmt.Println(receipt.Accepted, err)
}
`

func TestDocumentedCommandsAddClientToExternalModule(t *testing.T) {
	checkout, err := filepath.Abs("../..")
	testutil.RequireNoError(t, err)
	page, err := os.ReadFile(filepath.Join(checkout, "docs", "api.md"))
	testutil.RequireNoError(t, err)
	documentedCommands := regexp.MustCompile("go mod edit[^`]+").Find(page)

	url, key := servertest.StartServer(t)
	command := exec.CommandContext(t.Context(), "sh", "-ec", "go mod init example\n"+string(documentedCommands)+"go run .")
	command.Dir = t.TempDir()
	// With GOPROXY=off, any dependency of the client fails the build.
	command.Env = append(os.Environ(), "SPOOR_CHECKOUT="+checkout, "SPOOR_URL="+url, "SPOOR_API_KEY="+key, "GOPROXY=off", "no_proxy=127.0.0.1")
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(command.Dir, "main.go"), []byte(externalProgram), 0o600))
	output, err := command.CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?m)^1 <nil>$`).Match(output) {
		t.Errorf("expected 1 accepted event, got error %v and output:\n%s", err, output)
	}
}
