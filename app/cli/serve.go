package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"spoor/app/access"
	"spoor/app/engine"
	"spoor/app/server"
	"spoor/app/server/console"
	"spoor/internal/tlsfiles"
	"spoor/store"
)

// maintenanceFlags configures a long-running command's background maintenance.
type maintenanceFlags struct {
	MaintainEvery time.Duration `default:"10m" help:"Interval between maintenance runs; 0 disables them."`
	AuditDays     uint16        `default:"90" help:"Audit log retention in days; 0 for unlimited."`
}

func (f maintenanceFlags) runMaintenanceLoop(ctx context.Context, e *engine.Engine) error {
	var expiry sync.WaitGroup
	defer expiry.Wait()
	if f.AuditDays > 0 {
		expiry.Go(func() { e.Audit.RunExpiryLoop(ctx, time.Duration(f.AuditDays)*24*time.Hour) })
	}
	if f.MaintainEvery > 0 {
		e.Maintainer.RunPeriodically(ctx, f.MaintainEvery, e.Workers)
	}
	return nil
}

type serveCommand struct {
	Listen     string        `default:"127.0.0.1:8080" placeholder:"HOST:PORT" help:"Listen address. Default: ${default}."`
	TLSCert    string        `name:"tls-cert" placeholder:"FILE" help:"A PEM certificate, to serve HTTPS."`
	TLSKey     string        `name:"tls-key" placeholder:"FILE" help:"The PEM key of that certificate."`
	DrainDelay time.Duration `default:"0s" help:"How long to keep serving after a shutdown signal, while /readyz fails."`
	server.Options
	Console console.Options `embed:""`
	maintenanceFlags
	alertFlags
	sourceFlags
}

// Validate is called by the parser.
func (c *serveCommand) Validate() error {
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key must be set together")
	case min(c.QueryTimeout, c.ClientTimeout, c.DrainDelay) < 0 || min(c.MaxRequests, c.MaxQueries, c.MaxInFlightMB) < 0:
		return errors.New("--query-timeout, --client-timeout, --drain-delay and the --max-* limits must not be negative")
	}
	return c.validateFlags()
}

func (c *serveCommand) Run(s *session) error {
	return c.withListenerAndEngine(s, func(e *engine.Engine, listener net.Listener) error { return c.serve(s, e, listener) })
}

// withListenerAndEngine binds first, so that an address in use fails the command before a store is created.
func (c *serveCommand) withListenerAndEngine(s *session, callback func(*engine.Engine, net.Listener) error) error {
	listener, err := c.listen(s)
	if err != nil {
		return err
	}
	defer listener.Close() //nolint:errcheck // the listener is already closed if the server started
	s.config.Share, s.config.Publish = true, c.Publish
	return s.withEngine(engine.Write, func(e *engine.Engine) error { return callback(e, listener) })
}

// listen binds a non-loopback address only if the store has an API key.
func (c *serveCommand) listen(s *session) (net.Listener, error) {
	tlsConfig, err := tlsfiles.LoadConfig("", c.TLSCert, c.TLSKey)
	if err != nil {
		return nil, err
	}
	if _, _, err := net.SplitHostPort(c.Listen); err != nil {
		return nil, fmt.Errorf("invalid --listen, expected HOST:PORT: %w", err)
	}
	if !access.IsLoopback(c.Listen) {
		err := s.withEngine(engine.Read, func(e *engine.Engine) error {
			_, err := e.Keys.NewAuthenticatorForAddress(s.ctx, c.Listen)
			return err
		})
		if errors.Is(err, store.ErrNoStore) {
			err = access.NewKeyRequiredError(c.Listen)
		}
		if err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	// Idle connections, and those that have not sent headers, also use memory.
	listener = netutil.LimitListener(listener, 4*max(c.MaxRequests, 1024))
	if c.TLSCert != "" {
		listener = tls.NewListener(listener, tlsConfig)
	}
	return listener, nil
}

func (c *serveCommand) getBaseURL(listener net.Listener) string {
	if c.TLSCert != "" {
		return "https://" + listener.Addr().String()
	}
	return "http://" + listener.Addr().String()
}

// serve runs the server and its background work until the session ends, and then drains them.
func (c *serveCommand) serve(s *session, e *engine.Engine, listener net.Listener) error {
	address := listener.Addr().String()
	if _, err := e.Keys.NewAuthenticatorForAddress(s.ctx, address); err != nil {
		return err
	}
	if c.Public = !access.IsLoopback(address); c.Public && c.TLSCert == "" {
		s.log.Warn("API keys and responses are sent unencrypted unless a proxy terminates TLS: see --tls-cert")
	}
	handler := server.New(e, c.Options)
	handler.Mount(console.NewHandler(http.NotFoundHandler(), c.Console))
	server := newServer(handler, s.log)
	group, ctx := errgroup.WithContext(s.ctx)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	_, err := c.startAlerts(ctx, group, e)
	if err == nil {
		err = c.startSources(ctx, group, e)
	}
	if err != nil {
		stop()
		_ = group.Wait() // the only possible error is the tasks' cancellation
		return err
	}
	e.Jobs.Serve()
	group.Go(func() error { return c.runMaintenanceLoop(ctx, e) })
	group.Go(func() error { return serveUntilClosed(server, listener) })
	group.Go(func() error {
		<-ctx.Done()
		s.log.Info("draining")
		handler.Drain()
		time.Sleep(c.DrainDelay)
		drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		if server.Shutdown(drainCtx) != nil {
			return server.Close()
		}
		return nil
	})
	s.log.Info("serving", "address", address)
	return group.Wait()
}

func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
}

func serveUntilClosed(server *http.Server, listener net.Listener) error {
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// metricsFlags configures the metrics listener of a long-running command that serves no API.
type metricsFlags struct {
	MetricsListen string `placeholder:"HOST:PORT" help:"Serve /metrics, /v1/status, /healthz and /readyz at this address."`
}

// startMetrics serves the API's monitoring routes, with its authentication, until ctx is cancelled.
func (m metricsFlags) startMetrics(ctx context.Context, group *errgroup.Group, e *engine.Engine) error {
	if m.MetricsListen == "" {
		return nil
	}
	if _, _, err := net.SplitHostPort(m.MetricsListen); err != nil {
		return fmt.Errorf("invalid --metrics-listen, expected HOST:PORT: %w", err)
	}
	if _, err := e.Keys.NewAuthenticatorForAddress(ctx, m.MetricsListen); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", m.MetricsListen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --metrics-listen", err)
	}
	apiHandler, routes := server.New(e, server.Options{Public: !access.IsLoopback(m.MetricsListen)}), http.NewServeMux()
	for _, path := range [...]string{"/metrics", "/v1/status", "/healthz", "/readyz"} {
		routes.Handle(path, apiHandler)
	}
	const maxConnections = 256
	server := newServer(routes, e.Log)
	context.AfterFunc(ctx, func() { _ = server.Close() }) // an interrupted scrape loses no data
	group.Go(func() error { return serveUntilClosed(server, netutil.LimitListener(listener, maxConnections)) })
	e.Log.Info("serving metrics", "address", listener.Addr().String())
	return nil
}
