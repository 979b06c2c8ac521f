package cql

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"spoor/internal/tlsfiles"
)

type target struct {
	hosts          []string // the contact points, as HOST:PORT
	port           int      // the port of discovered nodes
	keyspace       string
	user, password string
	datacenter     string
	replication    int // the replication factor, or 0 if not specified

	tls                       bool
	ca, cert, key, serverName string
}

const urlSyntax = "scylla://[USER:PASSWORD@]HOST[:PORT][,HOST...]/KEYSPACE[?OPTIONS]"

var keyspaceNamePattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,47}$`)

// parseURL does not use url.Parse, which rejects a host list and quotes the password in its errors. No error here quotes the text before
// the last @.
func parseURL(raw string) (*target, error) {
	scheme, remaining, _ := strings.Cut(raw, "://")
	if scheme != "scylla" && scheme != "cassandra" {
		return nil, errors.New("the URL must have the form " + urlSyntax)
	}
	t := &target{}
	if at := strings.LastIndexByte(remaining, '@'); at >= 0 {
		user, password, _ := strings.Cut(remaining[:at], ":")
		var userErr, passwordErr error
		t.user, userErr = url.PathUnescape(user)
		t.password, passwordErr = url.PathUnescape(password)
		if userErr != nil || passwordErr != nil || t.user == "" {
			return nil, errors.New("the URL's credentials must be USER:PASSWORD, with any % written as %25")
		}
		remaining = remaining[at+1:]
	}
	remaining, options, _ := strings.Cut(remaining, "?")
	hosts, keyspace, _ := strings.Cut(remaining, "/")
	if t.keyspace = strings.ToLower(keyspace); !keyspaceNamePattern.MatchString(t.keyspace) {
		return nil, errors.New("the URL must name a keyspace of a letter and up to 47 letters, digits or underscores: " + urlSyntax)
	}
	if err := t.setHosts(hosts); err != nil {
		return nil, err
	}
	return t, t.setOptions(options)
}

func (t *target) setHosts(list string) error {
	t.port = 9042
	for i, host := range strings.Split(list, ",") {
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" || u.Host != host {
			return fmt.Errorf("host %d of the URL is not HOST or HOST:PORT", i+1)
		}
		port := t.port
		if u.Port() != "" {
			if port, err = strconv.Atoi(u.Port()); err != nil || port < 1 || port > 65535 {
				return fmt.Errorf("host %d of the URL has a port outside 1 to 65535", i+1)
			}
		}
		if i == 0 {
			t.port = port
		}
		t.hosts = append(t.hosts, net.JoinHostPort(u.Hostname(), strconv.Itoa(port)))
	}
	return nil
}

func (t *target) setOptions(query string) error {
	options, err := url.ParseQuery(query)
	if err != nil {
		return fmt.Errorf("the URL's options: %w", err)
	}
	var replication, useTLS string
	known := map[string]*string{
		"dc": &t.datacenter, "replication": &replication,
		"tls": &useTLS, "ca": &t.ca, "cert": &t.cert, "key": &t.key, "servername": &t.serverName,
	}
	for name, values := range options {
		if known[name] == nil {
			return fmt.Errorf("the URL has an unknown option %q: the options are dc, replication, tls, ca, cert, key and servername", name)
		}
		if len(values) != 1 || values[0] == "" {
			return fmt.Errorf("the URL's option %s needs exactly one value", name)
		}
		*known[name] = values[0]
	}
	if replication != "" {
		if t.replication, err = strconv.Atoi(replication); err != nil || t.replication < 1 {
			return fmt.Errorf("invalid replication=%s: expected a positive integer, such as 3", replication)
		}
	}
	if (t.cert == "") != (t.key == "") {
		return errors.New("the URL's options cert and key must be set together")
	}
	t.tls = t.ca+t.cert+t.serverName != ""
	if useTLS != "" {
		on, err := strconv.ParseBool(useTLS)
		if err != nil || t.tls && !on {
			return fmt.Errorf("tls=%s must be true, or false with no ca, cert, key or servername", useTLS)
		}
		t.tls = on
	}
	return nil
}

// loadTLSConfig rereads the files on each call, so that new connections use renewed certificates.
func (t *target) loadTLSConfig() (*tls.Config, error) {
	config, err := tlsfiles.LoadConfig(t.ca, t.cert, t.key)
	if err == nil {
		config.ServerName = t.serverName
	}
	return config, err
}

// String formats the target without its credentials.
func (t *target) String() string { return strings.Join(t.hosts, ",") + "/" + t.keyspace }
