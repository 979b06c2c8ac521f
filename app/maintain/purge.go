package maintain

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/bitmap"
	"spoor/bitmap/dictionary"
	"spoor/ingest"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

func (t *task) readPurges(ctx context.Context, shard int, visit func(purgeRequest)) error {
	return t.store.Read(ctx, store.Control, []store.Range{{Row: getPurgeRow(shard)}}, func(_ int, column, value []byte) error {
		const keyBytes = len(journal.Key{})
		if len(column) != keyBytes+8 {
			return fmt.Errorf("%w: purge request column has %d bytes, expected %d (a key and a time)", store.ErrCorrupt, len(column), keyBytes+8)
		}
		newest, _ := binary.Uvarint(value[1:]) // newest is 0 if the value has only the state byte
		visit(purgeRequest{dictionary.Entry{Key: journal.Key(column[:keyBytes]), ErasedBefore: schema.Time(binary.BigEndian.Uint64(column[keyBytes:]))}, value[0], schema.Time(newest)})
		return nil
	})
}

// addPurges adds the shard's erased entities to a, and returns their requests.
func (t *task) addPurges(ctx context.Context, a workSet) ([]purgeRequest, error) {
	var requests []purgeRequest
	err := t.readPurges(ctx, t.shard, func(r purgeRequest) {
		e := a.getOrAdd(r.Key)
		if e.purge, e.isSelected, requests = true, true, append(requests, r); r.state != purgeRequested {
			e.unlearnedBefore = r.ErasedBefore
		}
	})
	if err != nil || len(requests) == 0 {
		return nil, err
	}
	return requests, t.markErased(ctx, t.store, requests)
}

// advancePurges changes the state of those requests whose state is from.
func (t *task) advancePurges(ctx context.Context, requests []purgeRequest, from, to byte) error {
	var b store.Batch
	t.putPurgeRequests(&b, slices.DeleteFunc(requests, func(r purgeRequest) bool { return r.state != from }), to)
	return t.applyBatch(ctx, &b)
}

// finishPurge deletes the remaining data of the entities whose events are purged, and then their requests.
func (t *task) finishPurge(ctx context.Context) error {
	var requests store.Batch
	keys := map[journal.Key]schema.Time{}
	for shard := range t.st.ShardCount() {
		err := t.readPurges(ctx, shard, func(e purgeRequest) {
			if e.state == purgeCompacted {
				keys[e.Key] = max(keys[e.Key], e.ErasedBefore)
				requests.Delete(store.Control, getPurgeRow(shard), e.encodeColumn())
			}
		})
		if err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		return nil
	}
	isErased := func(text string) bool {
		id, err := schema.NormalizeID(text)
		return err == nil && keys[t.st.ComputeKey(id)] != 0
	}
	if err := t.Follower.Purge(ctx, keys); err != nil {
		return err
	}
	if err := t.Index.Traits.Purge(ctx, keys); err != nil {
		return err
	}
	if _, err := ingest.DeleteRejects(ctx, t.store, func(r ingest.Reject) bool {
		return mentionsErasedEntity(r.Record, getEntityField(t.st.Schema, r), isErased)
	}); err != nil {
		return err
	}
	if err := ingest.ClearTruncatedRejects(ctx, t.store); err != nil {
		return err
	}
	if err := t.purgeOrphanNames(ctx, isErased); err != nil {
		return err
	}
	if err := t.Index.Dictionary.CompactErased(ctx, t.run.Number); err != nil {
		return err
	}
	if _, err := t.updateRunRecord(ctx, t.run.Number, func(p *runRecord) { p.Purged = true }); err != nil {
		return err
	}
	return t.applyBatch(ctx, &requests)
}

// mentionsErasedEntity reports whether a rejected record belongs to an erased entity. Only the id's hash is stored, so if the record has no
// parsable entityField, every token is tested.
func mentionsErasedEntity(record, entityField string, isErased func(string) bool) bool {
	var fields map[string]schema.Value
	if json.Unmarshal([]byte(record), &fields) == nil {
		if id := fields[entityField]; id.Kind != schema.Composite && id.AsEntity().Kind != schema.None {
			return isErased(id.String())
		}
	}
	for _, separators := range [...]string{"\"", "\",;\t|\r\n", "\"',;\t|\r\n{}[]:= "} {
		for word := range strings.FieldsFuncSeq(record, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
			if isErased(word) || strings.Contains(word, `\`) && isErased(unescapeJSON(word)) {
				return true
			}
		}
	}
	return false
}

// getEntityField returns the field with r's entity id, or "" if a mapping or a rename makes it unknown.
func getEntityField(s *schema.Schema, r ingest.Reject) string {
	if r.Mapping != "" || len(r.Options.Rename) > 0 {
		return ""
	}
	return s.Entity
}

func unescapeJSON(word string) (text string) {
	_ = json.Unmarshal([]byte(`"`+word+`"`), &text) // an invalid JSON string yields "", which matches no entity
	return text
}

// purgeOrphanNames deletes the erased ids that a crash left under unused ordinals.
func (t *task) purgeOrphanNames(ctx context.Context, isErased func(string) bool) error {
	d := t.Index.Dictionary
	allocatedCount, err := d.ReadOrdinalLimit(ctx)
	if err != nil {
		return err
	}
	active, err := t.Index.ReadCompactedUnion(ctx, bitmap.NewKey(bitmap.ActiveEntitiesDimension), bitmap.AllDays())
	if err != nil {
		return err
	}
	candidates := map[dictionary.Ordinal]string{}
	err = d.EachID(ctx, roaring.Flip(active, 0, uint64(allocatedCount)), func(ordinals []dictionary.Ordinal, ids []string) error {
		for i, id := range ids {
			if isErased(id) {
				candidates[ordinals[i]] = id
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.DeleteOrphanIDs(ctx, t.st, candidates)
}
