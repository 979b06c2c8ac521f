// Package spool buffers data in a private temporary file.
package spool

import (
	"io"
	"os"
)

// File is an append-only temporary file, which the first Write creates. The zero value is empty and ready to use.
type File struct {
	file         *os.File
	size         int64
	needsRemoval bool
}

// Write appends data.
func (f *File) Write(data []byte) (n int, err error) {
	if f.file == nil {
		if f.file, err = os.CreateTemp("", "spoor-spool-"); err != nil {
			return 0, err
		}
		f.needsRemoval = os.Remove(f.file.Name()) != nil // unlink immediately where supported, so that a killed process leaves no ids on disk
	}
	n, err = f.file.Write(data)
	f.size += int64(n)
	return n, err
}

// Size returns the number of bytes written.
func (f *File) Size() int64 { return f.size }

// NewReader returns a reader of the bytes written so far, which is valid until Close.
func (f *File) NewReader() *io.SectionReader { return io.NewSectionReader(f.file, 0, f.size) }

// Close deletes the file. Its content is no longer needed, so errors are ignored.
func (f *File) Close() {
	if _ = f.file.Close(); f.needsRemoval {
		_ = os.Remove(f.file.Name())
	}
}
