package pebble

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	checksumsName = "CHECKSUMS"
	// checksumsBytes is one disk sector, so that an overwrite is atomic and needs no free space.
	checksumsBytes = 512
	// checksumsSyncDelay keeps the checksum file's fsync off the commit path.
	checksumsSyncDelay = time.Second

	maxManifestEntries = 2 // the current manifest and its successor
	maxWALEntries      = 21
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// syncedPrefix describes the bytes of a WAL or manifest that have been synced. Both are append-only, so it stays valid for the file's
// lifetime, whichever build appends.
type syncedPrefix struct {
	IsManifest bool
	FileNumber uint64
	Length     uint64
	CRC        uint32
}

// checksumFile records the synced prefixes, which Pebble does not: it treats any invalid or
// missing tail as an interrupted write. An entry is written only after the sync that it
// describes, so a stale file never fails a valid store. For that reason write errors are ignored.
type checksumFile struct {
	syncMu    sync.Mutex // syncMu is held to sync or close file, and is acquired before mu
	mu        sync.Mutex
	file      vfs.File // the checksum file, or nil unless the store is open
	entries   []syncedPrefix
	syncTimer *time.Timer // the sync timer, or nil unless a sync is pending
}

func encodeChecksums(entries []syncedPrefix) []byte {
	data := make([]byte, checksumsBytes)
	data[4] = byte(len(entries))
	_, _ = binary.Encode(data[5:], binary.BigEndian, entries) // the entry limits guarantee that the encoding fits in data
	binary.BigEndian.PutUint32(data, crc32.Checksum(data[4:], castagnoli))
	return data
}

// decodeChecksums returns no entries for invalid data, since the store can open without them.
func decodeChecksums(data []byte) []syncedPrefix {
	if len(data) != checksumsBytes || binary.BigEndian.Uint32(data) != crc32.Checksum(data[4:], castagnoli) {
		return nil
	}
	entries := make([]syncedPrefix, data[4])
	if _, err := binary.Decode(data[5:], binary.BigEndian, entries); err != nil {
		return nil
	}
	return entries
}

// readFile returns nil for a file that does not exist.
func readFile(files vfs.FS, path string) ([]byte, error) {
	f, err := files.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(f)
	return data, errors.Join(err, f.Close())
}

// openChecksums replaces the checksum file's entries, and starts recording syncs.
func (gf *guardedFS) openChecksums(entries []syncedPrefix) error {
	path := gf.PathJoin(gf.dir, checksumsName)
	if gf.isMissing(path) { // a new store's lock file must be durable first: it marks the directory as a store's
		if err := gf.syncDirectory(); err != nil {
			return err
		}
	}
	f, err := gf.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return wrapWriteError(gf.dir, err)
	}
	c := &gf.checksums
	c.mu.Lock()
	defer c.mu.Unlock()
	c.file, c.entries = f, entries
	c.writeLocked()
	return nil
}

func (c *checksumFile) writeLocked() {
	if c.file == nil {
		return
	}
	_, _ = c.file.WriteAt(encodeChecksums(c.entries), 0)
	if c.syncTimer == nil {
		c.syncTimer = time.AfterFunc(checksumsSyncDelay, c.syncFile)
	}
}

// recordPrefix sets a file's entry, and evicts the oldest of its kind when past the limit.
func (c *checksumFile) recordPrefix(prefix syncedPrefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = slices.DeleteFunc(c.entries, func(e syncedPrefix) bool {
		return e.IsManifest == prefix.IsManifest && e.FileNumber == prefix.FileNumber
	})
	c.entries = slices.Insert(c.entries, 0, prefix)
	remaining := maxWALEntries
	if prefix.IsManifest {
		remaining = maxManifestEntries
	}
	c.entries = slices.DeleteFunc(c.entries, func(e syncedPrefix) bool {
		if e.IsManifest != prefix.IsManifest {
			return false
		}
		remaining--
		return remaining < 0
	})
	c.writeLocked()
}

// dropWALEntries is called after a clean close, when every write has been flushed.
func (c *checksumFile) dropWALEntries() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = slices.DeleteFunc(c.entries, func(e syncedPrefix) bool { return !e.IsManifest })
	c.writeLocked()
}

// syncFile syncs without holding mu, which commits acquire.
func (c *checksumFile) syncFile() {
	c.syncMu.Lock()
	defer c.syncMu.Unlock()
	c.mu.Lock()
	f := c.file
	if c.syncTimer != nil {
		c.syncTimer.Stop()
		c.syncTimer = nil
	}
	c.mu.Unlock()
	if f != nil {
		_ = f.SyncData()
	}
}

func (c *checksumFile) Close() error {
	c.syncFile()
	c.syncMu.Lock()
	defer c.syncMu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.file
	if c.file = nil; f == nil {
		return nil
	}
	return f.Close()
}

// checksummedFile is a WAL or a manifest. Pebble never writes and syncs one concurrently.
type checksummedFile struct {
	vfs.File
	disk    *guardedFS
	written syncedPrefix
	// mirror is a copy of a manifest, or nil. It is never synced, and is verified before it is recommended.
	mirror    vfs.File
	hasSynced bool
}

func (gf *guardedFS) getMirrorPath(manifestPath string) string {
	return gf.PathJoin(gf.dir, strings.Replace(gf.PathBase(manifestPath), manifestPrefix, mirrorPrefix, 1))
}

// addChecksum wraps a new file if path names a WAL or a manifest.
func (gf *guardedFS) addChecksum(f vfs.File, path string) vfs.File {
	prefix, ok := parseFileName(gf.PathBase(path))
	if !ok {
		return f
	}
	wrapped := &checksummedFile{File: f, disk: gf, written: prefix}
	if prefix.IsManifest {
		if mirror, err := gf.FS.Create(gf.getMirrorPath(path), vfs.WriteCategoryUnspecified); err == nil {
			wrapped.mirror = mirror
		}
	}
	return wrapped
}

func (f *checksummedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written.Length += uint64(n)
	f.written.CRC = crc32.Update(f.written.CRC, castagnoli, p[:n])
	if f.mirror != nil {
		_, _ = f.mirror.Write(p[:n])
	}
	return n, err
}

func (f *checksummedFile) Sync() error     { return f.syncAndRecord(f.File.Sync) }
func (f *checksummedFile) SyncData() error { return f.syncAndRecord(f.File.SyncData) }

func (f *checksummedFile) syncAndRecord(syncFile func() error) error {
	if err := syncFile(); err != nil {
		return err
	}
	if !f.written.IsManifest || f.hasSynced {
		f.disk.checksums.recordPrefix(f.written)
		return nil
	}
	// A new manifest's name must be durable before its entry, or its number could be reused
	// after a power loss. Its entry must be durable before Pebble makes it the current one.
	if err := f.disk.syncDirectory(); err != nil {
		return err
	}
	f.hasSynced = true
	f.disk.checksums.recordPrefix(f.written)
	f.disk.checksums.syncFile()
	return nil
}

func (f *checksummedFile) Close() error {
	if f.mirror != nil {
		_ = f.mirror.Close()
	}
	return f.File.Close()
}
