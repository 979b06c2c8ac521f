package ingest

import (
	"bytes"
	"encoding/hex"

	"spoor/schema"
	"spoor/store/journal"
)

// Each line of `spoor export --enriched` ends with entityKeyPrefix, the key in hex, and `"}`.
const (
	entityKeyPrefix      = `,"entity_key":"`
	entityKeySuffixBytes = len(entityKeyPrefix) + 2*len(journal.Key{}) + len(`"}`)
)

// endsWithEntityKey reports whether row may be a line of an enriched export that was converted to a table.
func endsWithEntityKey(row schema.Row) bool {
	columns := row.Table.Children
	return len(columns) > 0 && columns[len(columns)-1].Name == "entity_key"
}

// decodeOriginalEvent decodes data into e. If data is from this store's enriched export, it omits the
// derived members, which would replace the stored event or duplicate it.
func (p *preparer) decodeOriginalEvent(data []byte, e *schema.Event) error {
	ignoredCount := p.decoder.IgnoredPositions.Count
	if err := p.decoder.Decode(data, e); err != nil {
		return err
	}
	data = bytes.TrimRight(data, "\r\n")
	end := len(data) - entityKeySuffixBytes
	if end < 0 || !bytes.HasPrefix(data[end:], []byte(entityKeyPrefix)) {
		return nil
	}
	// The key is salted, so a sender's own entity_key field cannot match.
	if key := p.indexer.Settings().ComputeKey(e.Entity); string(data[end:]) != entityKeyPrefix+hex.EncodeToString(key[:])+`"}` {
		return nil
	}
	original, err := schema.AppendWithoutEnrichment(nil, append(data[:end:end], '}'))
	if err != nil {
		return err
	}
	p.decoder.IgnoredPositions.Count = ignoredCount // an estimated position is not the sender's
	return p.decoder.Decode(original, e)
}
