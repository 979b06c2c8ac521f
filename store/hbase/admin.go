package hbase

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/tsuna/gohbase/pb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"spoor/internal/retry"
	"spoor/store"
)

const (
	procedureTimeout      = 5 * time.Minute
	procedurePollInterval = 20 * time.Millisecond
)

// masterClient sends requests to the active master. It is not safe for concurrent use.
type masterClient struct {
	*client
	server string
}

func (m *masterClient) sendRequest(ctx context.Context, method string, request, response proto.Message) error {
	return addServerMessage(retryWithBackoff(ctx, func() (err error) {
		if m.server == "" {
			if m.server, err = m.lookUpAddress(ctx, masterNode); err != nil {
				return err
			}
		}
		_, err = m.sendRPC(ctx, endpoint{server: m.server, isMaster: true}, rpcCall{method: method, request: request, response: response})
		if err != nil {
			m.server = ""
		}
		return err
	}))
}

// runProcedure starts a procedure and waits for it. ignoredException is the class that indicates that a retry or another process has
// already completed it.
func (m *masterClient) runProcedure(ctx context.Context, method string, request proto.Message, ignoredException string) error {
	ctx, cancel := context.WithTimeout(ctx, procedureTimeout)
	defer cancel()
	var started pb.CreateTableResponse // every procedure's response has this layout: a procedure id
	err := m.sendRequest(ctx, method, request, &started)
	for err == nil && started.ProcId != nil {
		var result pb.GetProcedureResultResponse
		if err = m.sendRequest(ctx, "getProcedureResult", &pb.GetProcedureResultRequest{ProcId: started.ProcId}, &result); err != nil {
			break
		}
		if e := result.Exception.GetGenericException(); e != nil {
			err = addServerMessage(parseServerError(m.server, e.GetClassName()+": "+e.GetMessage()))
		} else if result.GetState() != pb.GetProcedureResultResponse_RUNNING {
			break
		} else if retry.Sleep(ctx, procedurePollInterval) != nil {
			err = toContextError(ctx, "HBase's master")
		}
	}
	if isException(err, ignoredException) {
		return nil
	}
	return err
}

func (m *masterClient) listTableSchemas(ctx context.Context) ([]*pb.TableSchema, error) {
	var response pb.GetTableDescriptorsResponse
	if err := m.sendRequest(ctx, "GetTableDescriptors", &pb.GetTableDescriptorsRequest{Namespace: &m.namespace}, &response); err != nil {
		return nil, err
	}
	return response.TableSchema, nil
}

func (c *client) createTables(ctx context.Context, tables []tableDefinition) error {
	m := masterClient{client: c}
	// Checking first lets a user with only namespace-level permissions create tables.
	err := m.sendRequest(ctx, "GetNamespaceDescriptor", &pb.GetNamespaceDescriptorRequest{NamespaceName: &c.namespace}, newRawMessage(nil))
	if err != nil && !isException(err, "NamespaceNotFoundException") {
		return fmt.Errorf("finding the namespace %s: %w", c.namespace, err)
	}
	if err != nil {
		request := &pb.CreateNamespaceRequest{NamespaceDescriptor: &pb.NamespaceDescriptor{Name: []byte(c.namespace)}}
		if err := m.runProcedure(ctx, "CreateNamespace", request, "NamespaceExistException"); err != nil {
			return fmt.Errorf("creating the namespace %s: %w", c.namespace, err)
		}
	}
	var group errgroup.Group
	for _, d := range tables {
		group.Go(func() error {
			workerClient := m
			if err := workerClient.runProcedure(ctx, "CreateTable", c.buildCreateRequest(d), "TableExistsException"); err != nil {
				return fmt.Errorf("creating the table %s: %w", c.qualifyTableName(d.name), err)
			}
			_, err := c.waitForRegions(ctx, d.name)
			return err
		})
	}
	return group.Wait()
}

// Drop deletes the URL's namespace with every table in it, if it exists. It is meant for tests.
func Drop(ctx context.Context, u *url.URL) error {
	c, err := connect(ctx, u)
	if err != nil {
		return err
	}
	defer c.close()
	m := masterClient{client: c}
	schemas, err := m.listTableSchemas(ctx)
	if err != nil && !isException(err, "NamespaceNotFoundException") {
		return err
	}
	var group errgroup.Group
	for _, schema := range schemas {
		group.Go(func() error {
			workerClient := m
			if err := workerClient.runProcedure(ctx, "DisableTable", &pb.DisableTableRequest{TableName: schema.TableName}, "TableNotEnabledException"); err != nil {
				return err
			}
			return workerClient.runProcedure(ctx, "DeleteTable", &pb.DeleteTableRequest{TableName: schema.TableName}, "TableNotFoundException")
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return m.runProcedure(ctx, "DeleteNamespace", &pb.DeleteNamespaceRequest{NamespaceName: &c.namespace}, "NamespaceNotFoundException")
}

// SplitRegion splits the region that contains row at that row, and waits for both daughter regions. It is for tests. HBase splits a
// daughter region again only after compacting it.
func SplitRegion(ctx context.Context, u *url.URL, t store.Table, row []byte) error {
	c, err := connect(ctx, u)
	if err != nil {
		return err
	}
	defer c.close()
	located, err := c.waitForRegions(ctx, t.String())
	if err != nil {
		return err
	}
	request := fields{}.AppendBytes(1, pb.MustMarshal(located.findRegion(row).info)).AppendBytes(2, row)
	return (&masterClient{client: c}).runProcedure(ctx, "SplitRegion", newRawMessage(request), "")
}
