// Package kafka consumes events from Kafka topics, and produces to them.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"spoor/ingest/kafka/registry"
	"spoor/ingest/stream"
	"spoor/internal/tlsfiles"
)

// Cluster is the Kafka connection configuration. The struct tags define command-line flags.
type Cluster struct {
	Brokers  []string `name:"kafka" placeholder:"HOST:PORT" help:"Kafka bootstrap brokers."`
	TLS      bool     `name:"kafka-tls" help:"Connect to Kafka with TLS. Implied by --kafka-ca and --kafka-cert."`
	CA       string   `name:"kafka-ca" placeholder:"FILE" help:"PEM CA certificates to trust, instead of the system's."`
	Cert     string   `name:"kafka-cert" placeholder:"FILE" help:"PEM client certificate."`
	Key      string   `name:"kafka-key" placeholder:"FILE" help:"PEM key of the client certificate."`
	SASL     string   `name:"kafka-sasl" default:"scram-sha-512" enum:"plain,scram-sha-256,scram-sha-512,oauthbearer" help:"SASL mechanism, used with --kafka-user: ${enum}."`
	User     string   `name:"kafka-user" help:"SASL user, or OAuth client id."`
	Password string   `name:"kafka-password" help:"SASL password, or OAuth client secret. Prefer the environment variable: flags are visible in the process list."`

	TokenURL   string            `name:"kafka-token-url" placeholder:"URL" help:"OAuth token endpoint, for --kafka-sasl oauthbearer."`
	Scopes     []string          `name:"kafka-scope" placeholder:"SCOPE" help:"OAuth scopes to request."`
	Extensions map[string]string `name:"kafka-sasl-extension" placeholder:"NAME=VALUE" help:"OAUTHBEARER extensions, such as logicalCluster=ID."`

	// Registry, if set, decodes consumed records that identify a schema.
	Registry *registry.Client `kong:"-"`
}

const (
	dialTimeout = 10 * time.Second
	// A failed member keeps its partitions for sessionTimeout. A live one detects a rebalance at its next heartbeat.
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = 500 * time.Millisecond
	rebalanceTimeout  = 25 * time.Second // a join must complete within the 30 s read timeout
)

func (c Cluster) buildConfig() (*sarama.Config, error) {
	if len(c.Brokers) == 0 {
		return nil, errors.New("no Kafka broker specified: set --kafka HOST:PORT")
	}
	config := sarama.NewConfig()
	config.ClientID = "spoor"
	config.Metadata.Full = false
	config.Metadata.AllowAutoTopicCreation = false
	config.Metadata.Retry.Backoff = 100 * time.Millisecond
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.Session.Timeout = sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	config.Consumer.Group.Rebalance.Timeout = rebalanceTimeout
	config.Consumer.Group.Rebalance.Retry.Backoff = 100 * time.Millisecond
	// The default range strategy assigns every topic's remainder to the first member.
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin()}
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Compression = sarama.CompressionLZ4
	config.Producer.Partitioner = sarama.NewMurmur2Partitioner // Murmur2 matches the Java client's partitioner
	if c.TLS || c.CA != "" || c.Cert != "" {
		tlsConfig, err := tlsfiles.LoadConfig(c.CA, c.Cert, c.Key)
		if err != nil {
			return nil, err
		}
		config.Net.TLS.Enable, config.Net.TLS.Config = true, tlsConfig
	}
	if c.TokenURL != "" && c.SASL != "oauthbearer" {
		return nil, errors.New("--kafka-token-url requires --kafka-sasl oauthbearer")
	}
	if c.User == "" && c.SASL != "oauthbearer" {
		return config, nil
	}
	sasl := &config.Net.SASL
	sasl.Enable, sasl.User, sasl.Password = true, c.User, c.Password
	switch c.SASL {
	case "plain":
		sasl.Mechanism = sarama.SASLTypePlaintext
	case "scram-sha-256":
		sasl.Mechanism, sasl.SCRAMClientGeneratorFunc = sarama.SASLTypeSCRAMSHA256, newSCRAMFactory(scram.SHA256)
	case "scram-sha-512", "":
		sasl.Mechanism, sasl.SCRAMClientGeneratorFunc = sarama.SASLTypeSCRAMSHA512, newSCRAMFactory(scram.SHA512)
	case "oauthbearer":
		provider, err := c.newTokenProvider()
		if err != nil {
			return nil, err
		}
		sasl.Mechanism, sasl.TokenProvider = sarama.SASLTypeOAuth, provider
	default:
		return nil, fmt.Errorf("invalid SASL mechanism %q: expected plain, scram-sha-256, scram-sha-512 or oauthbearer", c.SASL)
	}
	return config, nil
}

// connect returns a client whose connections are closed when ctx is done.
func (c Cluster) connect(ctx context.Context) (sarama.Client, error) {
	config, err := c.buildConfig()
	if err != nil {
		return nil, err
	}
	client, err := sarama.NewClient(c.Brokers, withCancelableDialer(ctx, config))
	if err != nil {
		return nil, c.wrapConnectError(err)
	}
	return client, nil
}

// wrapConnectError adds the broker addresses and a hint to an error from the initial connection.
func (c Cluster) wrapConnectError(err error) error {
	hint := "check the address, TLS and SASL"
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		hint = "check the topic's name, or create it"
	}
	return fmt.Errorf("cannot use Kafka at %s (%s): %w", strings.Join(c.Brokers, ","), hint, classifyError(err))
}

// permanentErrors are not retried.
var permanentErrors = []error{
	sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism, sarama.ErrTopicAuthorizationFailed,
	sarama.ErrGroupAuthorizationFailed, sarama.ErrClusterAuthorizationFailed, sarama.ErrInvalidTopic, sarama.ErrInvalidGroupId,
	sarama.ErrInconsistentGroupProtocol, sarama.ErrInvalidSessionTimeout, sarama.ErrUnsupportedVersion, sarama.ErrInvalidRecord,
}

// classifyError wraps err in stream.ErrUnavailable unless it is a configuration error or in permanentErrors.
func classifyError(err error) error {
	if _, isConfigError := errors.AsType[sarama.ConfigurationError](err); isConfigError || err == nil {
		return err
	}
	for _, permanentErr := range permanentErrors {
		if errors.Is(err, permanentErr) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", stream.ErrUnavailable, err)
}

// withCancelableDialer returns a copy of config whose connections close when ctx is done. sarama has no other cancellation: its calls take
// no context, and Close waits for them.
func withCancelableDialer(ctx context.Context, config *sarama.Config) *sarama.Config {
	clone := *config
	clone.Net.Proxy.Enable, clone.Net.Proxy.Dialer = true, cancelableDialer{ctx}
	return &clone
}

type cancelableDialer struct{ ctx context.Context }

func (d cancelableDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(d.ctx, network, address)
	if err != nil {
		return nil, err
	}
	return cancelableConn{conn, context.AfterFunc(d.ctx, func() { _ = conn.Close() })}, nil
}

type cancelableConn struct {
	net.Conn
	stopAfterFunc func() bool
}

func (c cancelableConn) Close() error {
	c.stopAfterFunc()
	return c.Conn.Close()
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func newSCRAMFactory(hash scram.HashGeneratorFcn) func() sarama.SCRAMClient {
	return func() sarama.SCRAMClient { return &scramClient{hash: hash} }
}

func (s *scramClient) Begin(user, password, authzID string) error {
	client, err := s.hash.NewClient(user, password, authzID)
	if err != nil { // err is not wrapped, since its text would quote the password
		return fmt.Errorf("%w: the user or password has characters that are invalid in SCRAM", sarama.ErrSASLAuthenticationFailed)
	}
	s.ClientConversation = client.NewConversation()
	return nil
}
