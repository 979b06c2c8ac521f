package audit

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"spoor/internal/wire"
	"spoor/schema"
	"spoor/store"
	"spoor/store/journal"
)

// Record is one audited action.
type Record struct {
	Time   schema.Time `json:"time"`
	Actor  string      `json:"actor"`  // the actor: key:NAME/ID, local or user:NAME
	Action string      `json:"action"` // a route's operation id, or a command
	// Detail is the name of the rule, label, key or dimension, or the amount read.
	Detail  string `json:"detail,omitempty"`
	Request string `json:"request,omitempty"`
	// Failed marks a follow-up record for a change that failed, possibly after partial application.
	Failed bool   `json:"failed,omitempty"`
	Entity Entity `json:"entity,omitzero"`
}

// Entity is an entity's type and keyed hash.
type Entity struct {
	Type string `json:"type"`
	Hash Hash   `json:"hash"`
}

// Hash is an entity's keyed hash. Its text form is hexadecimal.
type Hash journal.Key

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText returns the result of String.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// HashEntity returns an entity's type and keyed hash. It normalizes id as queries do.
func HashEntity(s *journal.Settings, entityType, id string) Entity {
	if entityType == "" || entityType == s.Schema.Entity {
		if normal, err := schema.NormalizeID(id); err == nil {
			id = normal
		}
		return Entity{s.Schema.Entity, Hash(s.ComputeKey(id))}
	}
	if candidates := schema.ParseCandidates(entityType, id); len(candidates) > 0 {
		id = candidates[0].AsEntity().String()
	}
	hash := Hash(s.ComputeKey(entityType + "\x00" + id))
	if i := slices.Index(s.Schema.Entities, entityType); i >= 0 {
		return Entity{s.Schema.Entities[i], hash}
	}
	return Entity{"unknown", hash} // a malformed URL could have an id in place of the type
}

const (
	flagHasEntity = 1 << iota
	flagFailed
	maxTextBytes = 200
)

func (r *Record) appendTo(dst []byte) []byte {
	var flags byte
	if r.Entity.Type != "" {
		flags |= flagHasEntity
	}
	if r.Failed {
		flags |= flagFailed
	}
	dst = binary.AppendUvarint(append(dst, flags), uint64(r.Time))
	for _, text := range [...]string{r.Actor, r.Action, r.Detail, r.Request, r.Entity.Type} {
		dst = wire.AppendBytes(dst, text[:min(len(text), maxTextBytes)])
	}
	if r.Entity.Type != "" {
		dst = append(dst, r.Entity.Hash[:]...)
	}
	return dst
}

func decodeRecords(cell []byte, visit func(Record)) error {
	for r := wire.NewReader(cell); r.Len() > 0; {
		flags := r.Byte()
		record := Record{Time: schema.Time(r.ReadUint()), Failed: flags&flagFailed != 0}
		for _, text := range [...]*string{&record.Actor, &record.Action, &record.Detail, &record.Request, &record.Entity.Type} {
			*text = string(r.ReadBytes())
		}
		if flags&flagHasEntity != 0 {
			copy(record.Entity.Hash[:], r.ReadN(len(Hash{})))
		}
		if r.IsCorrupt() {
			return fmt.Errorf("%w: invalid audit log record in a cell of %d bytes", store.ErrCorrupt, len(cell))
		}
		visit(record)
	}
	return nil
}
