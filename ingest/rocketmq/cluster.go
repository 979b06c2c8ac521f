// Package rocketmq consumes events from RocketMQ topics.
package rocketmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Cluster is the RocketMQ connection configuration. The struct tags define command-line flags.
type Cluster struct {
	NameServers []string `name:"rocketmq" placeholder:"HOST:PORT" help:"RocketMQ name servers."`
	AccessKey   string   `name:"rocketmq-access-key" help:"RocketMQ access key."`
	SecretKey   string   `name:"rocketmq-secret-key" help:"RocketMQ secret key. Prefer the environment variable: flags are visible in the process list."`
}

// The client's process-wide logger logs every saved offset. This package logs the relevant failures itself.
func init() { rlog.SetLogLevel("fatal") }

// newResolver resolves NameServers to IP addresses, which the client requires. Every client must use it: the default resolver queries a
// public URL.
func (c Cluster) newResolver(ctx context.Context) (primitive.NsResolver, error) {
	var addresses []string
	for _, server := range c.NameServers {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			return nil, fmt.Errorf("--rocketmq must be HOST:PORT: %w", err)
		}
		ips, err := net.DefaultResolver.LookupIP(ctx, "ip4", host)
		if err != nil {
			return nil, fmt.Errorf("resolving the RocketMQ name server %q: %w", host, err)
		}
		for _, ip := range ips {
			addresses = append(addresses, net.JoinHostPort(ip.String(), port))
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("no RocketMQ name server specified: set --rocketmq HOST:PORT")
	}
	return primitive.NewPassthroughResolver(addresses), nil
}

func (c Cluster) getCredentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: c.AccessKey, SecretKey: c.SecretKey}
}

// generateUniqueName returns a random client name. Clients with the same name would share connections and queues.
func generateUniqueName(prefix string) string { return prefix + "-" + rand.Text() }
