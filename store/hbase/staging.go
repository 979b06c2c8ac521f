package hbase

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/colinmarc/hdfs/v2"
)

// Region servers usually run as another user, so a staged file is world-readable, but has a random name in a directory that other users
// cannot list.
const (
	stagedDirectoryMode = 0o711
	stagedFileMode      = 0o644
)

type fileSystem struct {
	mkdir     func(name string, mode os.FileMode) error // mkdir creates a directory and its parents
	chmod     func(name string, mode os.FileMode) error
	create    func(name string) (io.WriteCloser, error)
	removeAll func(name string) error
}

// withStagedFile writes a file, passes its URL to use, and removes it.
func (c *client) withStagedFile(ctx context.Context, write func(io.Writer) error, use func(path string) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*loadTimeout)
	defer cancel()
	root := url.URL{Scheme: "file", Path: filepath.ToSlash(os.TempDir())}
	if c.staging != nil {
		root = *c.staging
	}
	files := fileSystem{os.MkdirAll, os.Chmod, func(name string) (io.WriteCloser, error) { return os.Create(name) }, os.RemoveAll}
	if root.Scheme == "hdfs" {
		var err error
		if files, err = openHDFS(ctx, root.Host, c.user); err != nil {
			return newUnavailableError("HDFS at %s: %w", root.Host, err)
		}
	}
	directory := path.Join(root.Path, "spoor-load-"+rand.Text())
	name := path.Join(directory, rand.Text())
	defer func() { _ = files.removeAll(directory) }() // a cleanup failure does not affect the load
	if err := files.writeFile(name, write); err != nil {
		if ctx.Err() != nil {
			return toContextError(ctx, root.String())
		}
		if _, network := errors.AsType[*net.OpError](err); network {
			return newUnavailableError("staging a file in %s: %w", &root, err)
		}
		return fmt.Errorf("staging a file in %s: %w", &root, err)
	}
	// Hadoop takes a path literally, without URL escapes.
	return use(root.Scheme + "://" + root.Host + name)
}

func (f fileSystem) writeFile(name string, write func(io.Writer) error) error {
	if err := f.mkdir(path.Dir(name), stagedDirectoryMode); err != nil {
		return err
	}
	file, err := f.create(name)
	if err != nil {
		return err
	}
	// The modes are set explicitly, since a strict umask would deny the servers access.
	return errors.Join(write(file), file.Close(), f.chmod(name, stagedFileMode), f.chmod(path.Dir(name), stagedDirectoryMode))
}

// openHDFS returns a file system whose connections last as long as ctx.
func openHDFS(ctx context.Context, namenode, user string) (fileSystem, error) {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	client, err := hdfs.NewClient(hdfs.ClientOptions{Addresses: []string{namenode}, User: user, NamenodeDialFunc: dial, DatanodeDialFunc: dial})
	if err != nil {
		return fileSystem{}, err
	}
	context.AfterFunc(ctx, func() { _ = client.Close() })
	create := func(name string) (io.WriteCloser, error) {
		file, err := client.Create(name)
		return hdfsFile{file}, err
	}
	return fileSystem{client.MkdirAll, client.Chmod, create, client.RemoveAll}, nil
}

type hdfsFile struct{ *hdfs.FileWriter }

// Close waits until the namenode has acknowledged the last block, or the connection closes.
func (f hdfsFile) Close() error {
	for {
		if err := f.FileWriter.Close(); !hdfs.IsErrReplicating(err) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
