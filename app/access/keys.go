package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"

	"spoor/store"
	"spoor/store/journal"
)

// All keys are in one cell, updated by compare-and-swap, which keeps names unique.
const (
	keysRowName = "keys"
	maxKeys     = 2000
)

// keyNamePattern has no length bound, since a bounded repetition of these classes would allocate megabytes at process start.
var keyNamePattern = regexp.MustCompile(`^[\pL\pN][\pL\pN_.@-]*$`)

// storedKey has the secret's SHA-256. The secret has enough entropy that a slow password hash is unnecessary.
type storedKey struct {
	Key
	Hash []byte `json:"sha256"`
}

// Keys are a store's API keys. It is safe for concurrent use.
type Keys struct {
	journal      *journal.Journal
	cache        journal.VersionedCache[*keySnapshot]
	lastSnapshot atomic.Pointer[keySnapshot]
}

// keySnapshot is an immutable view of the keys.
type keySnapshot struct {
	hasEverHadKey bool
	active        map[[sha256.Size]byte]*Principal
}

// NewKeys returns the keys of a journal's store.
func NewKeys(j *journal.Journal) *Keys {
	k := &Keys{journal: j}
	k.cache.VersionKey, k.cache.Load = keysRowName, k.loadSnapshot
	return k
}

func parseKeys(stored []byte) (keys []storedKey, err error) {
	if len(stored) > 0 {
		err = json.Unmarshal(stored, &keys)
	}
	if err != nil || slices.ContainsFunc(keys, func(k storedKey) bool { return len(k.Hash) != sha256.Size }) {
		return nil, fmt.Errorf("%w: invalid API key list of %d bytes in control row %s", store.ErrCorrupt, len(stored), keysRowName)
	}
	return keys, nil
}

func (k *Keys) readKeys(ctx context.Context) ([]storedKey, error) {
	stored, err := store.Get(ctx, k.journal.Store, store.Control, store.NewRowKey(keysRowName), []byte(keysRowName))
	if err != nil {
		return nil, err
	}
	return parseKeys(stored)
}

func (k *Keys) loadSnapshot(ctx context.Context) (*keySnapshot, error) {
	keys, err := k.readKeys(ctx)
	if err != nil {
		return nil, err
	}
	next, last := &keySnapshot{hasEverHadKey: len(keys) > 0, active: map[[sha256.Size]byte]*Principal{}}, cmp.Or(k.lastSnapshot.Load(), &keySnapshot{})
	for _, key := range keys {
		if hash := [sha256.Size]byte(key.Hash); key.Revoked == 0 {
			next.active[hash] = cmp.Or(last.active[hash], newPrincipal(key.Key)) // reuse preserves the rate limiter's state
		}
	}
	k.lastSnapshot.Store(next)
	return next, nil
}

func newPrincipal(key Key) *Principal {
	h := &Principal{Key: key, Actor: "key:" + key.Name + "/" + key.ID}
	if key.Rate > 0 {
		h.limiter = rate.NewLimiter(rate.Limit(key.Rate), int(math.Ceil(key.Rate)))
	}
	return h
}

func (k *Keys) getSnapshot(ctx context.Context) (*keySnapshot, error) {
	st, err := k.journal.State(ctx)
	if err != nil {
		return nil, err
	}
	return k.cache.Get(ctx, st)
}

func (k *Keys) updateKeys(ctx context.Context, edit func([]storedKey) ([]storedKey, error)) error {
	_, err := store.Update(ctx, k.journal.Store, store.Control, store.NewRowKey(keysRowName), []byte(keysRowName), func(old []byte) ([]byte, error) {
		keys, err := parseKeys(old)
		if err == nil {
			keys, err = edit(keys)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(keys)
	})
	if err != nil {
		return err
	}
	return k.journal.Invalidate(ctx, keysRowName)
}

// Validate checks the key's name, scopes, rate and rule allowlist.
func (k *Key) Validate() error {
	switch {
	case !keyNamePattern.MatchString(k.Name) || len([]rune(k.Name)) > 64:
		return fmt.Errorf("invalid key name %.70q: expected up to 64 letters, digits and _.@-, starting with a letter or digit", k.Name)
	case len(k.Scopes) == 0:
		return fmt.Errorf("key %q requires at least one --scope", k.Name)
	case !(k.Rate >= 0 && k.Rate <= 1e9):
		return fmt.Errorf("--rate must be from 0 to 1e9 requests per second, got %g", k.Rate)
	case len(k.Rules) > 0 && (!k.HasScope(Rules) || k.HasScope(Admin)):
		return fmt.Errorf("--rule requires a key with the scope rules and without admin, got the scopes %v", k.Scopes)
	}
	return nil
}

// Create stores key, and returns it with its generated ID and its secret, which is not stored.
func (k *Keys) Create(ctx context.Context, key Key) (Key, string, error) {
	if err := key.Validate(); err != nil {
		return Key{}, "", err
	}
	if !key.HasScope(Count) || key.HasScope(Members) {
		key.MinCount = 0
	}
	key.ID, key.Created = strings.ToLower(rand.Text()[:8]), k.journal.Now()
	secret := key.getSecretPrefix() + rand.Text()
	hash := sha256.Sum256([]byte(secret))
	err := k.updateKeys(ctx, func(keys []storedKey) ([]storedKey, error) {
		if slices.ContainsFunc(keys, func(other storedKey) bool { return other.Revoked == 0 && other.Name == key.Name }) {
			return nil, fmt.Errorf("a key named %s already exists", key.Name)
		}
		if len(keys) < maxKeys {
			return append(keys, storedKey{key, hash[:]}), nil
		}
		if i := slices.IndexFunc(keys, func(other storedKey) bool { return other.Revoked != 0 }); i >= 0 {
			return append(slices.Delete(keys, i, i+1), storedKey{key, hash[:]}), nil
		}
		return nil, fmt.Errorf("the store has reached the limit of %d keys: revoke unused keys", maxKeys)
	})
	return key, secret, err
}

func (k *Key) getSecretPrefix() string { return "spoor_" + k.ID + "_" }

// List returns all keys, including revoked ones, oldest first.
func (k *Keys) List(ctx context.Context) ([]Key, error) {
	stored, err := k.readKeys(ctx)
	keys := make([]Key, len(stored))
	for i := range stored {
		keys[i] = stored[i].Key
	}
	return keys, err
}

// Find returns the key with the given id, or else the newest with that name. It also accepts a secret, which embeds the id, so that a
// leaked key can be revoked.
func (k *Keys) Find(ctx context.Context, nameOrID string) (Key, error) {
	keys, err := k.List(ctx)
	if err != nil {
		return Key{}, err
	}
	slices.Reverse(keys)
	i := slices.IndexFunc(keys, func(key Key) bool { return key.ID == nameOrID || strings.HasPrefix(nameOrID, key.getSecretPrefix()) })
	if i < 0 {
		i = slices.IndexFunc(keys, func(key Key) bool { return key.Name == nameOrID })
	}
	if i < 0 { // nameOrID may be a secret, so the error omits it
		return Key{}, errors.New("no key has that name or id: see `spoor key list`")
	}
	return keys[i], nil
}

// Revoke disables a key on every server within two seconds. It is idempotent.
func (k *Keys) Revoke(ctx context.Context, id string) error {
	return k.updateKeys(ctx, func(keys []storedKey) ([]storedKey, error) {
		for i := range keys {
			if keys[i].ID == id {
				keys[i].Revoked = cmp.Or(keys[i].Revoked, k.journal.Now())
			}
		}
		return keys, nil
	})
}
