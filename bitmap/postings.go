package bitmap

import (
	"context"
	"sync"

	"spoor/bitmap/posting"
	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/block"
	"spoor/store/journal"
)

type postingReader struct {
	posting.Reader
	manifests block.Arena
}

var postingReaderPool = sync.Pool{New: func() any { return new(postingReader) }}

// ReadPostings reads the postings of distinct keys in w, except erased and superseded ones. Each call of visit gets one time range of
// keys[i], sorted by ordinal and time, and valid until it returns. It may fail with block.ErrMoved.
func (in *Index) ReadPostings(ctx context.Context, st *journal.State, keys []Key, w schema.Window, visit func(i int, postings []posting.Posting) error) error {
	erased, err := in.Dictionary.GetErased(ctx, st)
	if err != nil {
		return err
	}
	uncompacted, err := in.readUncompactedPostings(ctx, st, keys, w)
	if err != nil {
		return err
	}
	dirty, err := in.getDirtySets(ctx, st)
	if err != nil {
		return err
	}
	// The state is read after the index log, which is deleted only once every process can see the format.
	current, err := in.journal.State(ctx)
	if err != nil {
		return err
	}
	m := postingReaderPool.Get().(*postingReader)
	defer postingReaderPool.Put(m)
	const batchSize = 1024
	for start := 0; start < len(keys); start += batchSize {
		end := min(start+batchSize, len(keys))
		if current.HasSortedRuns() {
			if err := appendSortedRunPostings(ctx, in.journal.Store, st.Settings, keys[start:end], w, uncompacted[start:end]); err != nil {
				return err
			}
		}
		m.manifests.Reset()
		manifests, err := block.ReadManifests(ctx, in.journal.Store, store.Postings, encodeRows(keys[start:end]), w, &m.manifests)
		if err != nil {
			return err
		}
		for i := range manifests {
			err := m.EachOverlapGroup(ctx, in.journal.Store, &manifests[i], uncompacted[start+i], w, func(postings []posting.Posting) error {
				postings, err := in.recountDirtyPostings(ctx, st, dirty, keys[start+i], posting.RemoveErased(postings, erased))
				if err != nil || len(postings) == 0 {
					return err
				}
				return visit(start+i, postings)
			})
			if err != nil {
				return err
			}
			uncompacted[start+i] = nil
		}
	}
	return nil
}

// appendSortedRunPostings appends the postings in w that sorted runs have for keys[i] to postings[i].
func appendSortedRunPostings(ctx context.Context, s store.Store, settings *journal.Settings, keys []Key, w schema.Window, postings [][]posting.Posting) error {
	groups := groupByPartition(settings, len(keys), func(i int) Key { return keys[i] })
	partitions := make([]int, len(groups))
	for i := range groups {
		partitions[i] = groups[i].partition
	}
	return posting.ReadSortedRuns(ctx, s, encodePartitionRows(partitions...), nil, func(i int, row posting.SortedRunRow) error {
		for _, run := range row.Live {
			err := run.FindEntries(groups[i].keys, func(position int, payload []byte) (err error) {
				list := &postings[groups[i].keyNumbers[position]]
				*list, err = run.AppendPostings(*list, payload, w)
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func encodeRows(keys []Key) [][]byte {
	rows := make([][]byte, len(keys))
	for i, k := range keys {
		rows[i] = k.encodeRow()
	}
	return rows
}

func (in *Index) readUncompactedPostings(ctx context.Context, st *journal.State, keys []Key, w schema.Window) ([][]posting.Posting, error) {
	uncompacted := make([][]posting.Posting, len(keys))
	if len(st.Progress) == 0 {
		return uncompacted, nil
	}
	var ranges []store.Range
	keyIndexes, buckets := make(map[Key]int, len(keys)), map[int]bool{}
	for i, k := range keys {
		keyIndexes[k] = i
		if bucket := k.getPostingBucket(st.Settings); !buckets[bucket] {
			buckets[bucket], ranges = true, st.AppendUncompacted(ranges, journal.Postings, bucket)
		}
	}
	return uncompacted, in.journal.Store.Read(ctx, store.IndexLog, ranges, func(_ int, column, value []byte) error {
		epoch := journal.ParseBatch(column).Epoch
		return eachLogEntry(value, func(k Key, payload []byte) error {
			if i, ok := keyIndexes[k]; ok {
				r := wire.NewReader(payload)
				if o, correction := readEntryHeader(&r); !correction {
					uncompacted[i] = posting.AppendLogEntry(uncompacted[i], &r, o, epoch, w)
				}
			}
			return nil
		})
	})
}
