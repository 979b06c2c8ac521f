//go:build cluster

package scylla

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"spoor/internal/testutil"
)

// server is a Cassandra instance private to one test, so it can be killed. It requires TLS, a client certificate and a password.
type server struct {
	t                          *testing.T
	dir, address, identityPath string // identityPath is a PEM file with the key and certificate of both peers
}

const securedSettings = `
authenticator: PasswordAuthenticator
client_encryption_options:
  enabled: true
  optional: false
  require_client_auth: true
  ssl_context_factory: {class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}
  keystore: %[1]s
  truststore: %[1]s
`

func startServer(t *testing.T) *server {
	dir := t.TempDir()
	s := &server{t: t, dir: dir, identityPath: writeIdentity(t)}
	testutil.RequireNoError(t, os.CopyFS(filepath.Join(dir, "scripts"), os.DirFS("../../dev/servers")))
	path := filepath.Join(dir, "scripts/cassandra/conf/cassandra.yaml")
	settings, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	port := findFreePort(t)
	s.address = "127.0.0.1:" + port
	text := strings.NewReplacer("@9042@", port, "@7000@", findFreePort(t)).Replace(string(settings))
	testutil.RequireNoError(t, os.WriteFile(path, fmt.Appendf([]byte(text), securedSettings, s.identityPath), 0o600))

	jars, err := filepath.Abs(filepath.Join(cmp.Or(os.Getenv("SERVERS_DIR"), filepath.Join(os.TempDir(), "spoor-servers")), "cassandra/lib"))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(dir, "cassandra"), 0o700))
	testutil.RequireNoError(t, os.Symlink(jars, filepath.Join(dir, "cassandra/lib")))
	t.Cleanup(func() { s.runCommand("kill") })
	s.runCommand("up")
	return s
}

func (s *server) runCommand(verb string) {
	cmd := exec.Command(filepath.Join(s.dir, "scripts/servers"), verb, "cassandra")
	cmd.Env = append(os.Environ(), "SERVERS_DIR="+s.dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("servers %s: %v\n%s", verb, err, out)
	}
}

func (s *server) sendSignal(signal syscall.Signal) {
	text, err := os.ReadFile(filepath.Join(s.dir, "cassandra/pid"))
	testutil.RequireNoError(s.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testutil.RequireNoError(s.t, err)
	testutil.RequireNoError(s.t, syscall.Kill(pid, signal))
}

func findFreePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func writeIdentity(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testutil.RequireNoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}, DNSNames: []string{"db.test"}}
	template.Subject.CommonName = "db.test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testutil.RequireNoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testutil.RequireNoError(t, err)
	path := filepath.Join(t.TempDir(), "identity.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	testutil.RequireNoError(t, os.WriteFile(path, text, 0o600))
	return path
}
