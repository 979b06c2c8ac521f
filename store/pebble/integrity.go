package pebble

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"

	"spoor/store"
)

const (
	manifestPrefix = "MANIFEST-"
	mirrorPrefix   = "MIRROR-"
	walSuffix      = ".log"

	restoreHint = "replace the file with an intact copy, or restore a backup with `spoor restore --store NEW_DIRECTORY BACKUP` and send the later events again"
)

// parseFileName returns the empty prefix of the WAL or manifest with this name.
func parseFileName(name string) (prefix syncedPrefix, ok bool) {
	digits, isManifest := strings.CutPrefix(name, manifestPrefix)
	digits, isWAL := strings.CutSuffix(digits, walSuffix)
	number, err := strconv.ParseUint(digits, 10, 64)
	return syncedPrefix{IsManifest: isManifest, FileNumber: number}, err == nil && isManifest != isWAL
}

func formatWALName(number uint64) string { return fmt.Sprintf("%06d%s", number, walSuffix) }

// describeMismatch returns "" if data, which is nil for a missing file, starts with the prefix.
func (p syncedPrefix) describeMismatch(data []byte) string {
	switch {
	case data == nil:
		return "is missing"
	case uint64(len(data)) < p.Length:
		return fmt.Sprintf("is truncated to %d of its %d synced bytes", len(data), p.Length)
	case crc32.Checksum(data[:p.Length], castagnoli) != p.CRC:
		return "does not match its checksum"
	}
	return ""
}

// verifyFiles checks the current manifest and the unflushed WALs against their synced prefixes,
// and returns the entries that still apply. It changes nothing. It must precede pebble.Open,
// which would roll back to the last valid record and delete the files of all later ones.
func (gf *guardedFS) verifyFiles() ([]syncedPrefix, error) {
	data, err := readFile(gf.FS, gf.PathJoin(gf.dir, checksumsName))
	if err != nil {
		return nil, err
	}
	entries := decodeChecksums(data)
	description, err := pebble.Peek(gf.dir, gf.FS)
	if err != nil {
		return nil, err
	}
	current, _ := parseFileName(gf.PathBase(description.ManifestFilename))
	entries = slices.DeleteFunc(entries, func(e syncedPrefix) bool { return e.IsManifest && e.FileNumber != current.FileNumber })
	if description.Exists {
		minUnflushedWAL, err := gf.verifyManifest(description.ManifestFilename, entries)
		if err != nil {
			return nil, err
		}
		entries = slices.DeleteFunc(entries, func(e syncedPrefix) bool { return !e.IsManifest && e.FileNumber < minUnflushedWAL })
	}
	for _, entry := range slices.Backward(entries) { // visit the oldest entry first
		if entry.IsManifest {
			continue
		}
		name := formatWALName(entry.FileNumber)
		data, err := readFile(gf.FS, gf.PathJoin(gf.dir, name))
		if err != nil {
			return nil, err
		}
		if mismatch := entry.describeMismatch(data); mismatch != "" {
			return nil, fmt.Errorf("%w: write-ahead log %s %s, and it contained acknowledged writes. No file was changed. To recover, %s. "+
				"To accept the loss instead, copy the directory, delete %s and *%s from the copy, and run `spoor bitmap rebuild` on the copy",
				store.ErrCorrupt, name, mismatch, restoreHint, checksumsName, walSuffix)
		}
	}
	return entries, nil
}

// verifyManifest returns the number of the first WAL that the manifest at path still needs.
func (gf *guardedFS) verifyManifest(path string, entries []syncedPrefix) (minUnflushedWAL uint64, err error) {
	data, err := readFile(gf.FS, path)
	if err != nil {
		return 0, err
	}
	minUnflushedWAL, hasInvalidTail := scanManifest(data)
	index := slices.IndexFunc(entries, func(e syncedPrefix) bool { return e.IsManifest })
	mismatch, hint := "", restoreHint
	switch {
	case index >= 0:
		mismatch = entries[index].describeMismatch(data)
	case len(data) == 0:
		mismatch = "is missing or empty"
	case hasInvalidTail && gf.wasClosedCleanly(): // a build that records no checksums closed the store
		mismatch = "has an invalid record"
	}
	if mismatch == "" {
		return minUnflushedWAL, nil
	}
	mirrorPath := gf.getMirrorPath(path)
	if mirror, err := readFile(gf.FS, mirrorPath); err == nil && index >= 0 && len(mirror) >= len(data) && entries[index].describeMismatch(mirror) == "" {
		hint = fmt.Sprintf("copy %s, which is intact, to %s", mirrorPath, path)
	}
	return 0, fmt.Errorf("%w: %s %s. No file was changed. To recover, %s", store.ErrCorrupt, gf.PathBase(path), mismatch, hint)
}

// scanManifest reads the records that Pebble would accept. Pebble exports no decoder for
// them, but the two fields below come first in a version edit, as in LevelDB's format.
func scanManifest(data []byte) (minUnflushedWAL uint64, hasInvalidTail bool) {
	const comparerTag, minUnflushedWALTag = 1, 2
	records := record.NewReader(bytes.NewReader(data), 0)
	for {
		var edit bytes.Buffer
		reader, err := records.Next()
		if err == nil {
			_, err = edit.ReadFrom(reader)
		}
		if err != nil {
			return minUnflushedWAL, !errors.Is(err, io.EOF)
		}
		tag, _ := edit.ReadByte()
		if tag == comparerTag {
			nameLength, _ := binary.ReadUvarint(&edit)
			edit.Next(int(min(nameLength, uint64(edit.Len()))))
			tag, _ = edit.ReadByte()
		}
		if tag == minUnflushedWALTag {
			minUnflushedWAL, _ = binary.ReadUvarint(&edit)
		}
	}
}

// wasClosedCleanly reports whether the newest WAL holds only the trailer that closing it writes.
func (gf *guardedFS) wasClosedCleanly() bool {
	const trailerBytes = 11
	paths, _ := gf.listFiles("", walSuffix)
	var newest uint64
	for _, path := range paths {
		if prefix, ok := parseFileName(gf.PathBase(path)); ok {
			newest = max(newest, prefix.FileNumber)
		}
	}
	info, err := gf.Stat(gf.PathJoin(gf.dir, formatWALName(newest)))
	return err == nil && info.Size() == trailerBytes
}

// removeOrphanMirrors removes the mirrors whose manifests another build has removed.
func (gf *guardedFS) removeOrphanMirrors() error {
	paths, err := gf.listFiles(mirrorPrefix, "")
	for _, path := range paths {
		if gf.isMissing(gf.PathJoin(gf.dir, strings.Replace(gf.PathBase(path), mirrorPrefix, manifestPrefix, 1))) {
			err = errors.Join(err, gf.Remove(path))
		}
	}
	return err
}
