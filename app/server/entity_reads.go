package server

import (
	"fmt"

	"spoor/app/access"
	"spoor/store/journal"
)

// authorizeEntityReads treats a result that describes the entities in keys as a read of each: it requires scopeRead, and audits them.
func (c *call) authorizeEntityReads(keys []journal.Key) error {
	if len(keys) == 0 {
		return nil
	}
	if !c.principal.HasScope(scopeRead) {
		return fmt.Errorf("%w: the result describes individual entities, so it requires a key with the scope read; select a larger cohort", access.ErrForbidden)
	}
	return c.api.Audit.AppendForKeys(c.ctx, c.newAuditRecord(), keys)
}
