package cql

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gocql/gocql"

	"spoor/store"
)

const (
	connectTimeout = 5 * time.Second
	requestTimeout = 10 * time.Second
)

// connection is one driver session and the topology discovered while connecting.
type connection struct {
	*gocql.Session
	datacenter string
	nodes      []string // the datacenter's node addresses, sorted
}

// connectObserver records the cluster topology, including the nodes that the host filter excludes, and the cause of a connection failure,
// which the driver converts to a string.
type connectObserver struct {
	mu      sync.Mutex
	nodes   map[string]map[string]string // node addresses, keyed by datacenter and then by host id
	failure error
}

func (o *connectObserver) recordHost(host *gocql.HostInfo) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if dc := host.DataCenter(); dc != "" {
		if o.nodes[dc] == nil {
			o.nodes[dc] = map[string]string{}
		}
		o.nodes[dc][host.HostID()] = host.ConnectAddressAndPort()
	}
}

func (o *connectObserver) ObserveConnect(attempt gocql.ObservedConnect) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if attempt.Err != nil && !isPermanentConnectError(o.failure) {
		o.failure = attempt.Err
	}
}

// isPermanentConnectError reports whether err is an authentication or TLS failure, which a retry cannot fix.
func isPermanentConnectError(err error) bool {
	if request, ok := errors.AsType[gocql.RequestError](err); ok {
		return request.Code() == gocql.ErrCodeCredentials
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || plain || err != nil && (strings.Contains(err.Error(), "authenticat") || strings.Contains(err.Error(), "remote error: tls"))
}

// connect connects to the target's datacenter or, if onlyNode is set, to that node.
func (t *target) connect(ctx context.Context, onlyNode string) (*connection, error) {
	observer := &connectObserver{nodes: map[string]map[string]string{}}
	config, err := t.buildClusterConfig(observer, onlyNode)
	if err != nil {
		return nil, err
	}
	var session *gocql.Session
	done := make(chan struct{})
	go func() { // connect in a goroutine, since the driver takes no context
		defer close(done)
		session, err = config.CreateSession()
	}()
	discard := func() {
		if <-done; err == nil {
			session.Close()
		}
	}
	select {
	case <-ctx.Done():
		go discard()
		return nil, t.translateError(ctx, ctx.Err())
	case <-done:
	}

	observer.mu.Lock()
	defer observer.mu.Unlock()
	datacenters, local := slices.Sorted(maps.Keys(observer.nodes)), t.datacenter
	if local == "" && len(datacenters) == 1 {
		local = datacenters[0]
	}
	switch {
	case len(datacenters) > 0 && observer.nodes[local] == nil:
		go discard()
		return nil, fmt.Errorf("%s: set the URL's option dc to the datacenter of its hosts; those found are %s", t, strings.Join(datacenters, ", "))
	case err == nil:
		return &connection{session, local, slices.Sorted(maps.Values(observer.nodes[local]))}, nil
	case isPermanentConnectError(observer.failure):
		return nil, fmt.Errorf("%s: check the URL's credentials and TLS options: %w", t, observer.failure)
	}
	cause, hint := cmp.Or(observer.failure, err), ""
	if dialing, ok := errors.AsType[*net.OpError](cause); !ok || dialing.Op != "dial" {
		hint = " (if the server is up, check that it and the URL agree on TLS)"
	}
	return nil, fmt.Errorf("%w: cannot connect to %s: %w%s", store.ErrUnavailable, t, cause, hint)
}

func (t *target) buildClusterConfig(observer *connectObserver, onlyNode string) (*gocql.ClusterConfig, error) {
	c := gocql.NewCluster(t.hosts...)
	if onlyNode != "" {
		c.Hosts = []string{onlyNode}
	}
	c.Port = t.port
	c.ProtoVersion = 4 // version 4 is the only one that ScyllaDB supports
	c.Consistency, c.SerialConsistency = gocql.LocalQuorum, gocql.LocalSerial
	c.ConnectTimeout, c.Timeout = connectTimeout, requestTimeout
	c.ReconnectInterval = time.Second
	c.ReconnectionPolicy = &gocql.ConstantReconnectionPolicy{MaxRetries: 1}
	c.WriteCoalesceWaitTime = 0
	c.Events.DisableSchemaEvents = true
	c.Logger = log.New(io.Discard, "", 0)
	c.ConnectObserver = observer
	c.PoolConfig.HostSelectionPolicy = gocql.TokenAwareHostPolicy(gocql.RoundRobinHostPolicy())
	// Never fall back to another datacenter: a quorum there may not have this process's writes.
	c.HostFilter = gocql.HostFilterFunc(func(host *gocql.HostInfo) bool {
		observer.recordHost(host)
		return (t.datacenter == "" || host.DataCenter() == t.datacenter) && (onlyNode == "" || host.ConnectAddressAndPort() == onlyNode)
	})
	if t.user != "" {
		c.Authenticator = gocql.PasswordAuthenticator{Username: t.user, Password: t.password}
	}
	if t.tls {
		config, err := t.loadTLSConfig()
		if err != nil {
			return nil, err
		}
		c.SslOpts = &gocql.SslOptions{Config: config}
	}
	return c, nil
}

// isTransient reports whether a request that failed with err may succeed on retry.
func isTransient(err error) bool {
	if request, ok := errors.AsType[gocql.RequestError](err); ok {
		return request.Code() < gocql.ErrCodeSyntax && request.Code() != gocql.ErrCodeCredentials || request.Code() == gocql.ErrCodeUnprepared
	}
	_, isMarshalError := errors.AsType[gocql.MarshalError](err)
	return !isMarshalError
}

// translateError maps a driver error to the store package's sentinel errors.
func (t *target) translateError(ctx context.Context, err error) error {
	request, isServerResponse := errors.AsType[gocql.RequestError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case ctx.Err() != nil || isTransient(err):
		return fmt.Errorf("%w: %s: %w", store.ErrUnavailable, t, cmp.Or(ctx.Err(), err))
	case isServerResponse && (strings.Contains(request.Message(), "does not exist") || strings.Contains(request.Message(), "unconfigured table")):
		return fmt.Errorf("%s: %w: %w", t, store.ErrNoStore, err)
	}
	return fmt.Errorf("%s: %w", t, err)
}
