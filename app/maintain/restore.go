package maintain

import (
	"context"
	"strings"

	"spoor/bitmap/dictionary"
	"spoor/store"
	"spoor/store/journal"
)

// OwnsRow reports whether a Control row belongs to maintenance, and so is invalid in another store.
func OwnsRow(row []byte) bool {
	name := store.GetRowName(row)
	return string(row) == string(getRunRow()) || strings.HasPrefix(name, "tasks") && len(row) == len(getTasksRow(0)) ||
		strings.TrimRight(name, "0123456789") == "purge"
}

// ListPendingPurges returns the erasures that no run has completed, including those whose marks are not yet written.
func (m *Maintainer) ListPendingPurges(ctx context.Context) (requests []dictionary.Entry, err error) {
	t := task{store: m.Journal.Store}
	for shard := 0; shard < m.Journal.LastState().ShardCount() && err == nil; shard++ {
		err = t.readPurges(ctx, shard, func(r purgeRequest) { requests = append(requests, r.Entry) })
	}
	return requests, err
}

// ResumeAfter makes a new store number its runs after last, so that compaction output sorts after the restored blocks.
func (m *Maintainer) ResumeAfter(ctx context.Context, last uint32) error {
	if _, err := m.updateRunRecord(ctx, 0, func(p *runRecord) { p.Number, p.FirstRetainedEpoch = last, last+1 }); err != nil {
		return err
	}
	_, err := m.Journal.AdvanceEpochs(ctx, journal.Epochs{Epoch: last + 1, Compacted: last, NewestEventTime: m.Journal.Now()})
	return err
}
