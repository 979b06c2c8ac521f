package maintain

import "context"

// A Reclaim may rewrite whole tables, so under a steady stream the next waits this many times its duration. The store's own compactions
// bound the garbage meanwhile.
const reclaimDelayFactor = 40

// reclaimSpace makes the store release disk space, regardless of cost if its files may contain erased bytes. Otherwise, if canPostpone is
// set, it does nothing before m.nextReclaimTime.
func (m *Maintainer) reclaimSpace(ctx context.Context, canPostpone bool) error {
	p, err := m.readRunRecord(ctx)
	start := int64(m.Journal.Now())
	if err != nil || canPostpone && !p.Purged && start < m.nextReclaimTime.Load() {
		return err
	}
	if err := m.Journal.Store.Reclaim(ctx, p.Purged); err != nil {
		return err
	}
	end := int64(m.Journal.Now())
	m.nextReclaimTime.Store(end + reclaimDelayFactor*(end-start))
	if p.Purged && p.Finished {
		_, err = m.updateRunRecord(ctx, p.Number, func(p *runRecord) { p.Purged = false })
	}
	return err
}
