package engine

import (
	"context"

	"spoor/app/alert"
	"spoor/query/job"
	"spoor/schema"
	"spoor/store/journal"
)

// follower is the maintain.Follower of alerts. Its purge also covers background runs.
type follower struct {
	*alert.Service
	jobs *job.Runner
}

func (f follower) Purge(ctx context.Context, erased map[journal.Key]schema.Time) error {
	if err := f.Service.Purge(ctx, erased); err != nil {
		return err
	}
	return f.jobs.Purge(ctx, erased)
}
