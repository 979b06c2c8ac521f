package journal

import (
	"context"
	"encoding/binary"
	"math"

	"spoor/store"
)

func getRetentionPinsRow() []byte { return store.NewRowKey("holds") }

// SetRetentionPin stops maintenance from deleting the progress and dirty entities of epoch and later epochs. Epoch 0 releases follower's
// pin.
func (j *Journal) SetRetentionPin(ctx context.Context, follower string, epoch uint32) error {
	_, err := store.Update(ctx, j.Store, store.Control, getRetentionPinsRow(), []byte(follower), func([]byte) ([]byte, error) {
		return binary.AppendUvarint(nil, uint64(epoch)), nil
	})
	return err
}

// ReadMinPinnedEpoch returns the lowest epoch that any follower pins, or math.MaxUint32 if there is none.
func (j *Journal) ReadMinPinnedEpoch(ctx context.Context) (uint32, error) {
	first := uint32(math.MaxUint32)
	err := j.Store.Read(ctx, store.Control, []store.Range{{Row: getRetentionPinsRow()}}, func(_ int, _, value []byte) error {
		if epoch, _ := binary.Uvarint(value); epoch != 0 {
			first = min(first, uint32(epoch))
		}
		return nil
	})
	return first, err
}
