package job

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"

	"spoor/query"
	"spoor/query/feature"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

var errNamesErasedEntity = query.NewError(ErrResultGone, "the run's request names an entity that has been erased: start the run again")

// countErased counts the erased ordinals in a shard's range. The count never decreases.
func (r *Runner) countErased(ctx context.Context, p *plan, shard int) (uint64, error) {
	st, err := r.Journal.State(ctx)
	if err != nil {
		return 0, err
	}
	erased, err := r.Dictionary.GetErased(ctx, st)
	if err != nil {
		return 0, err
	}
	return erased.CardinalityInRange(uint64(p.Bounds[shard]), uint64(p.Bounds[shard+1])), nil
}

// isStale reports whether the output of c may describe an erased entity.
func (r *Runner) isStale(ctx context.Context, p *plan, shard int, c checkpoint) (bool, error) {
	if c.ErasedCount == nil {
		return false, nil
	}
	count, err := r.countErased(ctx, p, shard)
	return count > *c.ErasedCount, err
}

// CollectGarbage deletes expired records and results, and the outputs that are stale or were never committed.
func (r *Runner) CollectGarbage(ctx context.Context) error { return r.Purge(ctx, nil) }

// Purge is CollectGarbage, and also discards the runs whose requests name an entity in erased.
func (r *Runner) Purge(ctx context.Context, erased map[journal.Key]schema.Time) error {
	ctx = store.WithReserve(ctx)
	if _, err := r.Journal.Refresh(ctx); err != nil {
		return err
	}
	records, err := r.listRecords(ctx)
	if err != nil {
		return err
	}
	now := r.Journal.Now()
	var dataRanges, recordRanges []store.Range
	for _, run := range records {
		if run.HasEvaluationError && len(erased) > 0 {
			if err := r.redactError(ctx, run.ID); err != nil {
				return err
			}
		}
		if run.ID < formatIDPrefix(now-recordRetention) && run.Expires == 0 {
			recordRanges = append(recordRanges, store.NewColumnRange(getRecordsRow(), []byte(run.ID)))
		} else if run.hasData(now) {
			if err := r.purgeRun(ctx, run, erased); err != nil {
				return err
			}
			continue
		}
		// A paused process may have written after the run's data was first deleted.
		dataRanges = append(dataRanges, listDataRanges(run.ID)...)
	}
	if err := r.deleteRanges(ctx, dataRanges); err != nil {
		return err
	}
	return r.deleteRanges(ctx, recordRanges)
}

// redactError applies to any erasure, since the record does not say which entity's values its error quotes.
func (r *Runner) redactError(ctx context.Context, id string) error {
	_, err := r.updateRecord(ctx, id, func(run *record) bool {
		run.HasEvaluationError = false
		run.Error = "the query failed, and an erasure has since deleted the error message: start the run again to see it"
		return true
	})
	if errors.Is(err, query.ErrNotFound) { // another process deleted the expired record
		return nil
	}
	return err
}

func (r *Runner) purgeRun(ctx context.Context, run *record, erased map[journal.Key]schema.Time) error {
	p, err := r.readPlan(ctx, run)
	if errors.Is(err, errIncompleteBlob) || errors.Is(err, store.ErrCorrupt) { // executeRun fails such a run
		return nil
	} else if err != nil {
		return err
	}
	if len(erased) > 0 && p.namesEntity(r.Journal.LastState(), erased) {
		_, err := r.endRun(ctx, run.ID, func(run *record) bool {
			if run.Expires, run.Error = 0, errNamesErasedEntity.Error(); run.State == Running {
				run.State = Failed
			}
			return true
		})
		return err
	}
	checkpoints, err := r.readCheckpoints(ctx, run.ID)
	if err != nil {
		return err
	}
	var ranges []store.Range
	for shard, c := range checkpoints {
		if isStale, err := r.isStale(ctx, p, shard, c); err != nil {
			return err
		} else if isStale {
			c.Attempt++
		}
		if c.Attempt > 0 {
			ranges = append(ranges, getOutputsBefore(run.ID, shard, c.Attempt))
		}
	}
	return r.deleteRanges(ctx, ranges)
}

// namesEntity reports whether a row or a string in the request is the id of one of keys.
func (p *plan) namesEntity(st *journal.State, keys map[journal.Key]schema.Time) bool {
	isListed := func(text string) bool {
		id, err := schema.NormalizeID(text)
		return err == nil && keys[st.ComputeKey(id)] != 0
	}
	if r := p.Request.Features; r != nil {
		rows, _ := r.ParseRows(st.Schema, 0, len(r.Rows)) // prepare has validated them
		if slices.ContainsFunc(feature.ListEntityIDs(rows), isListed) {
			return true
		}
	}
	encoded, _ := json.Marshal(p.Request) // it was decoded from JSON
	return containsLiteral(string(encoded), isListed)
}

var stringLiteralPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'`)

// containsLiteral tests the string literals in JSON or an expression, and the literals inside those.
func containsLiteral(text string, isListed func(string) bool) bool {
	return slices.ContainsFunc(stringLiteralPattern.FindAllString(text, -1), func(literal string) bool {
		value, err := strconv.Unquote(literal)
		if err != nil {
			value = literal[1 : len(literal)-1]
		}
		return isListed(value) || containsLiteral(value, isListed)
	})
}
