package hbase

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxRegions = 4096

type config struct {
	quorum      []string
	znode       string
	namespace   string
	regionCount int // the number of regions of each new table
	compression string
	staging     *url.URL // the staging directory, or nil if not specified
}

var validNamePattern = regexp.MustCompile(`^\w{1,128}$`)

func parseURL(u *url.URL) (config, error) {
	c := config{znode: "/hbase", namespace: strings.Trim(u.Path, "/"), regionCount: 2, compression: "SNAPPY"}
	if u.Scheme != "hbase" || u.Host == "" || !validNamePattern.MatchString(c.namespace) {
		return c, errors.New("invalid HBase URL: expected hbase://ZOOKEEPER:2181/NAMESPACE, with letters, digits and _ in the namespace")
	}
	if c.namespace == "hbase" {
		return c, errors.New("the namespace hbase is reserved by HBase: use another namespace")
	}
	if u.User != nil {
		return c, errors.New("an HBase URL must not contain credentials: set HADOOP_USER_NAME to select the user")
	}
	for host := range strings.SplitSeq(u.Host, ",") {
		server := url.URL{Host: host}
		if server.Hostname() == "" {
			return c, fmt.Errorf("the HBase URL has an empty ZooKeeper host at index %d", len(c.quorum))
		}
		c.quorum = append(c.quorum, net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "2181")))
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return c, fmt.Errorf("options of the HBase URL: %w", err)
	}
	for name, values := range options {
		if len(values) > 1 {
			return c, fmt.Errorf("the HBase option %q is specified more than once", name)
		}
		if err := c.setOption(name, values[0]); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (c *config) setOption(name, value string) (err error) {
	switch name {
	case "znode":
		if c.znode = path.Clean(value); !path.IsAbs(value) {
			return fmt.Errorf("znode must be a path such as /hbase, got %.60q", value)
		}
	case "regions":
		if c.regionCount, err = strconv.Atoi(value); err != nil || c.regionCount < 1 || c.regionCount > maxRegions {
			return fmt.Errorf("regions must be a number from 1 to %d, got %.60q", maxRegions, value)
		}
	case "compression":
		c.compression = strings.ToUpper(value)
		if !slices.Contains([]string{"SNAPPY", "ZSTD", "LZ4", "GZ", "NONE"}, c.compression) {
			return fmt.Errorf("compression must be snappy, zstd, lz4, gz or none, got %.60q", value)
		}
	case "staging":
		s, err := url.Parse(value)
		if err != nil || s.User != nil || !path.IsAbs(s.Path) ||
			(s.Scheme != "file" || s.Host != "") && (s.Scheme != "hdfs" || s.Port() == "") {
			return errors.New("staging must be file:///DIRECTORY or hdfs://NAMENODE:PORT/DIRECTORY")
		}
		c.staging = s
	default:
		return fmt.Errorf("unknown HBase option %q: expected znode, regions, compression or staging", name)
	}
	return nil
}
