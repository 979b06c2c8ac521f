package cql

import (
	"context"
	"sync"

	"github.com/gocql/gocql"
)

// MaxInKeys is ScyllaDB's limit on the keys of one IN clause. Cassandra's is higher.
const MaxInKeys = 100

const (
	// maxPrefetchStatements bounds the statements that one call has in flight or buffered.
	maxPrefetchStatements = 16
	// Cassandra limits a page only by row count, and rows range from a few bytes to megabytes, so each page size is derived from the
	// previous page.
	firstPageRows = 128
	maxPageRows   = 2048
	pageBytes     = 2 << 20
)

// Row is a result's columns as the protocol encodes them, with nil for null.
type Row [][]byte

// Select runs the statements concurrently, and visits their rows in order on
// the caller's goroutine. A row is valid until visit returns.
func (s *Session) Select(ctx context.Context, statements []Statement, visit func(i int, row Row) error) error {
	type result struct {
		page *gocql.Iter
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	var fetching sync.WaitGroup
	defer fetching.Wait() // the fetches use the caller's arguments
	defer cancel()
	firstPages := make([]chan result, 0, len(statements))
	for i, statement := range statements {
		for _, next := range statements[len(firstPages):min(i+maxPrefetchStatements, len(statements))] {
			fetched := make(chan result, 1)
			firstPages = append(firstPages, fetched)
			fetching.Go(func() {
				page, err := s.fetchPage(ctx, next, nil, firstPageRows)
				fetched <- result{page, err}
			})
		}
		first := <-firstPages[i]
		if first.err != nil {
			return first.err
		}
		if err := s.visitPages(ctx, statement, first.page, func(row Row) error { return visit(i, row) }); err != nil {
			return err
		}
	}
	return s.target.translateError(ctx, ctx.Err())
}

func (s *Session) selectOne(ctx context.Context, visit func(Row), cql string, args ...any) error {
	return s.Select(ctx, []Statement{{cql, args}}, func(_ int, row Row) error { visit(row); return nil })
}

// fetchPage fetches one page. Its Iter does not fetch further ones.
func (s *Session) fetchPage(ctx context.Context, statement Statement, state []byte, rows int) (page *gocql.Iter, err error) {
	err = s.runWithRetry(ctx, func(session *gocql.Session) error {
		page = session.Query(statement.CQL, statement.Args...).WithContext(ctx).PageSize(rows).PageState(state).Iter()
		if page.NumRows() == 0 {
			return page.Close()
		}
		return nil
	})
	return page, err
}

// visitPages visits page and its successors. Only an empty paging state ends a result: ScyllaDB also sends short and empty intermediate
// pages.
func (s *Session) visitPages(ctx context.Context, statement Statement, page *gocql.Iter, visit func(Row) error) error {
	row := make(Row, len(page.Columns()))
	columns := make([]any, len(row))
	for i := range row {
		columns[i] = (*rawColumn)(&row[i])
	}
	for {
		size := 1
		for page.Scan(columns...) {
			for _, column := range row {
				size += len(column)
			}
			if err := visit(row); err != nil {
				return err
			}
		}
		err := page.Close()
		if err != nil || len(page.PageState()) == 0 {
			return s.target.translateError(ctx, err)
		}
		rows := int(min(maxPageRows, int64(page.NumRows()+1)*pageBytes/int64(size)+1))
		if page, err = s.fetchPage(ctx, statement, page.PageState(), rows); err != nil {
			return err
		}
	}
}

// rawColumn references a column's bytes without copying them.
type rawColumn []byte

func (c *rawColumn) UnmarshalCQL(_ gocql.TypeInfo, data []byte) error {
	*c = data[:len(data):len(data)]
	return nil
}
