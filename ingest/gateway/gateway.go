// Package gateway ingests newline-delimited JSON or InfluxDB line protocol from persistent TCP connections.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"spoor/ingest"
	"spoor/internal/tlsfiles"
)

// Options configure a gateway. The struct tags define command-line flags. Zero values select the defaults.
type Options struct {
	Listen         string        `name:"gateway" placeholder:"HOST:PORT" help:"Accept JSON lines and InfluxDB line protocol over TCP at this address."`
	Cert           string        `name:"gateway-cert" placeholder:"FILE" help:"PEM certificate, to serve the gateway over TLS."`
	Key            string        `name:"gateway-key" placeholder:"FILE" help:"PEM key of that certificate."`
	ClientCA       string        `name:"gateway-client-ca" placeholder:"FILE" help:"Require a client certificate signed by these PEM CAs, instead of an API key."`
	Precision      string        `name:"gateway-precision" default:"ns" enum:"ns,us,ms,s" help:"Unit of line protocol timestamps: ${enum}."`
	Mapping        string        `name:"gateway-mapping" placeholder:"NAME" help:"The schema's mapping to apply to the gateway's records."`
	MaxLineBytes   int           `name:"gateway-max-line" default:"65536" help:"Maximum line length in bytes. Longer lines are rejected."`
	MaxConnections int           `name:"gateway-max-connections" default:"4096" help:"Maximum concurrent connections. Further ones are closed."`
	IdleTimeout    time.Duration `name:"gateway-idle" default:"10m" help:"Close a connection that completes no line for this long."`

	// TimeField is the field that receives a line protocol timestamp. It defaults to "time".
	TimeField string `kong:"-"`
	// IDField is the field that holds an event's id. It defaults to "id".
	IDField string `kong:"-"`
	// Authorize, if set, validates the handshake's key ("" if absent), unless ClientCA is set. Its error is sent to the client. It is
	// called again as lines arrive; any error except store.ErrUnavailable then closes the connection.
	Authorize func(key string) error `kong:"-"`
}

const (
	// shutdownReadTimeout is how long reading continues after shutdown starts, so that buffered data is not dropped.
	shutdownReadTimeout = 250 * time.Millisecond
	// drainTimeout bounds the wait, after reading stops, for the received lines to become durable.
	drainTimeout = 10 * time.Second
)

// Gateway is a listening gateway.
type Gateway struct {
	options  Options
	listener net.Listener
}

// Listen opens the gateway's port. Connections wait until Serve is called.
func Listen(options Options) (*Gateway, error) {
	options.Precision = cmp.Or(options.Precision, "ns")
	options.MaxLineBytes = cmp.Or(options.MaxLineBytes, 64<<10)
	options.MaxConnections = cmp.Or(options.MaxConnections, 4096)
	options.IdleTimeout = cmp.Or(options.IdleTimeout, 10*time.Minute)
	options.TimeField = cmp.Or(options.TimeField, "time")
	options.IDField = cmp.Or(options.IDField, "id")
	_, knownPrecision := precisions[options.Precision]
	switch {
	case options.Listen == "":
		return nil, errors.New("--gateway HOST:PORT is required")
	case !knownPrecision:
		return nil, fmt.Errorf("--gateway-precision is %q, not ns, us, ms or s", options.Precision)
	case options.MaxLineBytes < 64 || options.MaxLineBytes > ingest.MaxRecordBytes:
		return nil, fmt.Errorf("--gateway-max-line must be from 64 to %d, got %d", ingest.MaxRecordBytes, options.MaxLineBytes)
	case options.MaxConnections < 0 || options.IdleTimeout < 0:
		return nil, fmt.Errorf("--gateway-max-connections and --gateway-idle must be positive, got %d and %v", options.MaxConnections, options.IdleTimeout)
	case options.Cert == "" && (options.Key != "" || options.ClientCA != ""):
		return nil, errors.New("--gateway-key and --gateway-client-ca require --gateway-cert")
	}
	tlsConfig, err := tlsfiles.LoadConfig(options.ClientCA, options.Cert, options.Key)
	if err != nil {
		return nil, err
	}
	if options.ClientCA != "" {
		options.Authorize = nil
	}
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("opening the gateway: %w", err)
	}
	if options.Cert != "" {
		listener = tls.NewListener(listener, tlsConfig)
	}
	return &Gateway{options, listener}, nil
}

// Addr returns the address that the gateway listens on.
func (g *Gateway) Addr() net.Addr { return g.listener.Addr() }

// Serve submits lines to sink until ctx is done. It then closes the listener, stores the lines already read and sends final
// acknowledgements, so sink must outlive it. It returns an error if drainTimeout expires.
func (g *Gateway) Serve(ctx context.Context, sink ingest.Sink, log *slog.Logger) error {
	defer context.AfterFunc(ctx, func() { _ = g.listener.Close() })()
	lifetimeCtx, cancelLifetime := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelLifetime()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(shutdownReadTimeout+drainTimeout, cancelLifetime) })()

	batches := newBatcher(sink, g.options.Mapping, log)
	var submitting, serving sync.WaitGroup
	submitting.Go(func() { batches.runSubmitLoop(lifetimeCtx) })
	slots := make(chan struct{}, g.options.MaxConnections)
	var lastWarning time.Time
	warn := func(cause any) {
		if time.Since(lastWarning) > time.Minute {
			log.Warn("gateway is rejecting connections", "error", cause)
			lastWarning = time.Now()
		}
	}
	for ctx.Err() == nil {
		socket, err := g.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil { // Accept errors, such as EMFILE, are transient
			warn(err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case slots <- struct{}{}:
			serving.Go(func() {
				defer func() { <-slots }()
				newConnection(socket, &g.options, batches).serve(ctx, lifetimeCtx)
			})
		default:
			warn("--gateway-max-connections limit reached")
			_ = socket.Close()
		}
	}
	_ = g.listener.Close() // the listener is still open if ctx ended before the first Accept
	serving.Wait()
	timedOut := lifetimeCtx.Err() != nil
	cancelLifetime()
	submitting.Wait()
	if timedOut {
		return errors.New("gateway shutdown timed out before all received lines were stored; the remaining lines were not acknowledged")
	}
	return nil
}
