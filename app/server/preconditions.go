package server

import (
	"spoor/internal/etag"
	"spoor/query"
)

var preconditionHeaders = []parameter{
	{"If-Match", "string", "Apply the change only if this is the current ETag. Otherwise the response is 412."},
	{"If-None-Match", "string", "With *, apply the change only if the resource does not exist. Otherwise the response is 412."},
}

// parsePrecondition adds the precondition of a conditional route's request to c.ctx, for etag.Check.
func (c *call) parsePrecondition() error {
	if !c.route.isConditional {
		return nil
	}
	p, err := etag.Parse(c.r.Header.Values("If-Match"), c.r.Header.Values("If-None-Match"))
	if err != nil {
		return query.NewInvalidError("%v", err)
	}
	c.ctx = etag.WithPrecondition(c.ctx, p)
	return nil
}

// setETag sets the response's ETag to that of revision, unless revision is empty.
func (c *call) setETag(revision string) {
	if revision != "" {
		c.w.Header().Set("ETag", etag.Format(revision))
	}
}
