package export

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

// changeToken identifies the blocks that were complete before an export began. It needs no clock: blocks are immutable, so every later
// change is in another block.
type changeToken struct {
	Store          string           `json:"store"`
	CompactedEpoch uint32           `json:"folded"`
	Progress       journal.Progress `json:"progress,omitempty"`
	Window         [2]int64         `json:"window"`
	Shard          [2]int           `json:"shard"`
}

func newToken(st *journal.State, w schema.Window, split store.Split) *changeToken {
	// A restored store reuses run numbers, so it gets a different id.
	sum := sha256.Sum256(append([]byte("export "+st.Lineage), st.Salt...))
	return &changeToken{hex.EncodeToString(sum[:6]), st.Compacted, st.Progress, [2]int64{int64(w.From), int64(w.To)}, [2]int{split.Index, split.Count}}
}

func (t *changeToken) String() string {
	text, _ := json.Marshal(t) // strings and integers cannot fail to marshal
	return base64.RawURLEncoding.EncodeToString(text)
}

// parsePrevious parses text as the token of an earlier export, and checks that it is compatible with t.
func (t *changeToken) parsePrevious(text string) (*changeToken, error) {
	since := new(changeToken)
	decoded, err := base64.RawURLEncoding.DecodeString(text)
	switch {
	case err != nil || json.Unmarshal(decoded, since) != nil || since.Store == "":
		return nil, errors.New("invalid --changed-since value: not the token of an export")
	case since.Store != t.Store || since.CompactedEpoch > t.CompactedEpoch:
		return nil, errors.New("--changed-since token is from another store, or from before a restore: run a full export")
	case since.Shard != t.Shard && since.Shard[1] != 1:
		return nil, fmt.Errorf("--changed-since token is for shard %d/%d, but --shard is %d/%d", since.Shard[0]+1, since.Shard[1], t.Shard[0]+1, t.Shard[1])
	}
	return since, nil
}

// addDeferredBatches adds to t.Progress the earlier batches that still have delta blocks, which t's export has read too.
func (t *changeToken) addDeferredBatches(ctx context.Context, s store.Store) error {
	batches, err := journal.ReadDeferredBatches(ctx, s, 1, t.CompactedEpoch)
	maps.Copy(batches, t.Progress)
	t.Progress = batches
	return err
}

// appendChangedWindows appends the sorted, disjoint parts of bounds in which h may have events missing from t's export. A nil t yields
// bounds.
func (t *changeToken) appendChangedWindows(dst []schema.Window, h *block.Manifest, bounds schema.Window) []schema.Window {
	if t == nil {
		return append(dst, bounds)
	}
	var timeRanges []block.TimeRange
	// The erasure list has one bound per entity, which also covers these events that were sent after the erasure.
	if until := h.ErasedUntil(); until > h.ErasedBefore {
		timeRanges = append(timeRanges, block.TimeRange{First: h.ErasedBefore, Last: until - 1})
	}
	cursor := journal.Cursor{Epoch: t.CompactedEpoch + 1, Seen: t.Progress}
	timeRanges = h.AppendUnreadRanges(timeRanges, cursor, schema.Window{From: schema.Time(t.Window[0]), To: schema.Time(t.Window[1])})
	slices.SortFunc(timeRanges, func(a, b block.TimeRange) int { return cmp.Compare(a.First, b.First) })
	start := len(dst)
	for _, timeRange := range timeRanges {
		w := schema.Window{From: max(timeRange.First, bounds.From), To: min(timeRange.Last+1, bounds.To)}
		if last := len(dst) - 1; last >= start && w.From <= dst[last].To {
			dst[last].To = max(dst[last].To, w.To)
		} else if w.From < w.To {
			dst = append(dst, w)
		}
	}
	return dst
}
