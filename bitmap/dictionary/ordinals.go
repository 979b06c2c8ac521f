package dictionary

import (
	"context"

	"spoor/store/journal"
)

// FindByKey returns the entries of keys, from the cache where possible. It allocates no ordinals.
func (d *Dictionary) FindByKey(ctx context.Context, st *journal.State, keys []journal.Key) ([]Entry, error) {
	entries := make([]Entry, len(keys))
	for i, key := range keys {
		entries[i].Key = key
	}
	missing, err := d.fillEntries(ctx, st, entries)
	if err != nil {
		return nil, err
	}
	d.cacheEntries(entries, missing)
	return entries, nil
}

// fillEntries completes entries that have only their Key, and returns the indexes of those that were not cached.
func (d *Dictionary) fillEntries(ctx context.Context, st *journal.State, entries []Entry) (missing []int, err error) {
	erased, err := d.GetErased(ctx, st)
	if err != nil {
		return nil, err
	}
	var keys []journal.Key
	d.cacheMu.RLock()
	for i := range entries {
		e := &entries[i]
		c, ok := d.entryCache.Get(e.Key)
		if e.Ordinal, e.ErasedBefore = c.ordinal, c.erasedBefore; !ok || erased.Contains(e.Ordinal) {
			missing, keys = append(missing, i), append(keys, e.Key)
		}
	}
	d.cacheMu.RUnlock()
	d.Hits.Add(len(entries), len(missing))
	if len(missing) == 0 {
		return nil, nil
	}
	read, err := d.Read(ctx, keys)
	for n, i := range missing {
		entries[i] = read[n]
	}
	return missing, err
}

// cacheEntries caches the entries at indexes that have an ordinal.
func (d *Dictionary) cacheEntries(entries []Entry, indexes []int) {
	if len(indexes) == 0 {
		return
	}
	d.cacheMu.Lock()
	defer d.cacheMu.Unlock()
	for _, i := range indexes {
		if e := &entries[i]; e.Ordinal != InvalidOrdinal {
			d.entryCache.Put(e.Key, cachedEntry{e.ErasedBefore, e.Ordinal})
		}
	}
}
