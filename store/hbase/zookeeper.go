package hbase

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"path"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"
)

const (
	masterNode = "master"
	metaNode   = "meta-region-server"

	zooKeeperTimeout = 4 * time.Second
)

// lookUpAddress returns the address that HBase has published in node. It queries all quorum members concurrently, so that an unresponsive
// member adds no latency.
func (c config) lookUpAddress(ctx context.Context, node string) (string, error) {
	type response struct {
		data []byte
		err  error
	}
	node = path.Join(c.znode, node)
	responses := make(chan response, len(c.quorum))
	timeoutCtx, cancel := context.WithTimeout(ctx, zooKeeperTimeout)
	defer cancel()
	for _, host := range c.quorum {
		go func() {
			data, err := readZnode(timeoutCtx, host, node)
			responses <- response{data, err}
		}()
	}
	quorum := "ZooKeeper at " + strings.Join(c.quorum, ",")
	failure := newUnavailableError("cannot reach %s", quorum)
	for range c.quorum {
		select {
		case a := <-responses:
			if a.err == nil {
				return parseServer(a.data)
			}
			if errors.Is(a.err, zk.ErrNoNode) {
				failure = newUnavailableError("%s has no %s, so HBase is down or has another znode: %w", quorum, node, a.err)
			}
		case <-timeoutCtx.Done():
		}
	}
	if ctx.Err() != nil {
		return "", toContextError(ctx, quorum)
	}
	return "", failure
}

func readZnode(ctx context.Context, host, node string) ([]byte, error) {
	conn, _, err := zk.Connect([]string{host}, zooKeeperTimeout, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, conn.Close)
	data, _, err := conn.Get(node)
	return data, err
}

// parseServer reads 0xff, a length, that many bytes, "PBUF" and a message. The
// master's and meta's messages both begin with a server's name.
func parseServer(data []byte) (string, error) {
	if len(data) >= 5 && data[0] == 0xff {
		start := min(5+int64(binary.BigEndian.Uint32(data[1:])), int64(len(data)))
		var m pb.Master
		if message, ok := bytes.CutPrefix(data[start:], []byte("PBUF")); ok && proto.Unmarshal(message, &m) == nil {
			return net.JoinHostPort(m.Master.GetHostName(), fmt.Sprint(m.Master.GetPort())), nil
		}
	}
	return "", newUnavailableError("HBase's znode of %d bytes does not contain a server address", len(data))
}
