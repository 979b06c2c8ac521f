package pebble

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"spoor/store"
)

const lockName = "LOCK"

// ErrLocked means that another process, or another Store in this one, has the directory open.
var ErrLocked = errors.New("the store is in use by another process")

// prepareDirectory checks that dir contains a store or, if create is set, prepares it for a new one.
func prepareDirectory(files vfs.FS, dir string, create bool) error {
	info, err := files.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return fmt.Errorf("cannot use %s as a store: %w", dir, err)
	case !info.IsDir():
		return fmt.Errorf("store path %s is a file, expected a directory", dir)
	default:
		if found, err := containsStore(files, dir); found || err != nil {
			return err
		}
	}
	if !create {
		return fmt.Errorf("%s: %w", dir, store.ErrNoStore)
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot create a store in %s: %w", dir, err)
	}
	return nil
}

func containsStore(files vfs.FS, dir string) (bool, error) {
	found, err := pebble.Peek(dir, files)
	if err != nil {
		return false, fmt.Errorf("cannot use %s as a store: %w", dir, err)
	}
	if found.Exists {
		return true, nil
	}
	names, err := files.List(dir)
	if err != nil {
		return false, err
	}
	// Pebble would create a new database here, and delete these files as obsolete.
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") }) {
		return false, fmt.Errorf("%w: %s has a store's data files but no manifest marker. No file was changed. To recover, %s", store.ErrCorrupt, dir, restoreHint)
	}
	creationStarted := slices.Contains(names, lockName) // the lock file shows that a running or killed process began to create the store
	for _, name := range names {
		if !creationStarted && name != "lost+found" && !strings.HasPrefix(name, ".") {
			return false, fmt.Errorf("%s is not a store and is not empty (it contains %q): specify a new or empty directory", dir, name)
		}
	}
	return false, nil
}

func lockDirectory(files vfs.FS, dir string) (io.Closer, error) {
	lock, err := files.Lock(files.PathJoin(dir, lockName))
	if err == nil {
		return lock, nil
	}
	_, cannotCreate := errors.AsType[*fs.PathError](err)
	const sharingViolation = syscall.Errno(32) // the lock conflict error on Windows, where Pebble locks a file by opening it unshared
	isLocked := errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES) || runtime.GOOS == "windows" && errors.Is(err, sharingViolation) ||
		strings.Contains(err.Error(), "held by current process")
	if isLocked && !cannotCreate {
		return nil, fmt.Errorf("%s: %w", dir, ErrLocked)
	}
	return nil, wrapWriteError(dir, err)
}

// privateFS is the OS file system with owner-only modes on new files. It ignores chmod errors, as on some mounted volumes.
type privateFS struct{ vfs.FS }

func (p privateFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	defer restrictMode(name, 0o600)
	return p.FS.Create(name, category)
}

func (p privateFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	defer restrictMode(name, 0o600)
	return p.FS.OpenReadWrite(name, category, options...)
}

func (p privateFS) Lock(name string) (io.Closer, error) {
	defer restrictMode(name, 0o600)
	return p.FS.Lock(name)
}

func restrictMode(name string, mode os.FileMode) { _ = os.Chmod(name, mode) }
