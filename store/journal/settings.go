package journal

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"spoor/schema"
	"spoor/store"
)

// Format is the version of the stored format that this build reads and writes.
const Format = 1

// MaxBuckets is the most inbox rows that a store can spread its links over.
const MaxBuckets = 1 << 16

// Settings are what a store remembers about itself.
type Settings struct {
	Format int `json:"format"`
	// Salt keys the hash by which the store names entities.
	Salt []byte `json:"salt"`
	// Buckets is how many inbox rows links are spread over. Few make batches cheap
	// to write; many make links cheap to read until they are folded.
	Buckets    int    `json:"buckets"`
	SchemaText string `json:"schema"`
	// Unready are dimensions added to the schema since the last rebuild.
	Unready []string `json:"unready,omitempty"`
	// Restoring says that the store has only part of a backup. Lineage is new with each restore.
	Restoring bool   `json:"restoring,omitempty"`
	Lineage   string `json:"lineage,omitempty"`
	// Library is nil in a store created before libraries were recorded, until a writer names one.
	Library *LibraryRecord `json:"library,omitempty"`

	Schema *schema.Schema `json:"-"`
	stored string
}

// Key names an entity in the store, and is the row of its events. The id cannot
// be read from it.
type Key [16]byte

// Hash is for tables in memory. It leaves out the first bytes, which the keys of one shard share.
func (k Key) Hash() uint64 { return binary.LittleEndian.Uint64(k[8:]) }

// KeyOf returns the key of an entity's normalised id.
func (s *Settings) KeyOf(id string) Key {
	var room [128]byte
	sum := sha256.Sum256(append(append(room[:0], s.Salt...), id...))
	return Key(sum[:len(Key{})])
}

func parseSettings(stored []byte) (*Settings, error) {
	var version struct{ Format int }
	if err := json.Unmarshal(stored, &version); err == nil && version.Format != Format {
		return nil, fmt.Errorf("the store has format %d, and this build of spoor reads only format %d: use a newer build", version.Format, Format)
	}
	s := &Settings{stored: string(stored)}
	err := json.Unmarshal(stored, s)
	if err == nil {
		s.Schema, err = schema.Parse([]byte(s.SchemaText))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: its settings: %w", store.ErrCorrupt, err)
	}
	return s, nil
}

// Create gives a store the schema, buckets and salt of fresh, unless it has
// settings already. If there is no salt, it makes one.
func Create(ctx context.Context, s store.Store, fresh Settings) error {
	if fresh.Buckets < 1 || fresh.Buckets > MaxBuckets {
		return fmt.Errorf("buckets must be from 1 to %d", MaxBuckets)
	}
	fresh.Format, fresh.SchemaText = Format, string(fresh.Schema.Marshal())
	if fresh.Salt == nil {
		fresh.Salt = make([]byte, 16)
		_, _ = rand.Read(fresh.Salt) // it never fails
	}
	_, err := store.Update(ctx, s, store.Control, stateRow(), []byte(settingsColumn), func(old []byte) ([]byte, error) {
		if len(old) > 0 {
			return nil, nil
		}
		return json.Marshal(fresh)
	})
	return err
}

func (j *Journal) updateSettings(ctx context.Context, change func(*Settings) error) error {
	_, err := store.Update(ctx, j.Store, store.Control, stateRow(), []byte(settingsColumn), func(old []byte) ([]byte, error) {
		s, err := parseSettings(old)
		if err == nil {
			err = change(s)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(s)
	})
	if err == nil {
		_, err = j.Refresh(ctx)
	}
	return err
}

// Compatible says why a store cannot go over to another schema, if it cannot.
func (s *Settings) Compatible(next *schema.Schema) error {
	for _, fixed := range [][3]string{
		{"entity", s.Schema.Entity, next.Entity}, {"time field", s.Schema.Time, next.Time},
		{"id field", s.Schema.ID, next.ID}, {"time zone", s.Schema.Zone.String(), next.Zone.String()},
	} {
		if fixed[1] != fixed[2] {
			return fmt.Errorf("the store's %s is %s and cannot change to %s: use another store", fixed[0], fixed[1], fixed[2])
		}
	}
	return nil
}

// SetSchema replaces the store's schema. Dimensions that it adds are not ready until a
// rebuild. A store that has never had an entity, as unused says, needs no rebuild.
// validate is given the settings that are being replaced, and can reject the change.
func (j *Journal) SetSchema(ctx context.Context, next *schema.Schema, unused bool, validate func(*Settings) error) error {
	text := string(next.Marshal())
	if text == j.Last().SchemaText {
		return nil
	}
	return j.updateSettings(ctx, func(s *Settings) error {
		if err := validate(s); err != nil {
			return err
		}
		if unused {
			s.SchemaText = text
			return nil
		}
		var unready []string
		for _, lists := range [][2][]string{{s.Schema.Indexed, next.Indexed}, {s.Schema.Entities, next.Entities}} {
			for _, name := range lists[1] {
				if !slices.Contains(lists[0], name) || slices.Contains(s.Unready, name) {
					unready = append(unready, name)
				}
			}
		}
		s.SchemaText, s.Unready = text, unready
		return nil
	})
}

// MarkReady records that dimensions have been indexed over all history.
func (j *Journal) MarkReady(ctx context.Context, dimensions []string) error {
	return j.updateSettings(ctx, func(s *Settings) error {
		s.Unready = slices.DeleteFunc(s.Unready, func(name string) bool { return slices.Contains(dimensions, name) })
		return nil
	})
}
