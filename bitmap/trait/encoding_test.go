package trait

import (
	"fmt"
	"testing"

	"spoor/internal/testutil"
	"spoor/internal/wire"
	"spoor/schema"
)

func FuzzShard(f *testing.F) {
	var records []byte
	for i := range 300 {
		records = wire.AppendBytes(append(records, byte(i>>8), byte(i)), appendValue(nil, schema.Integer(int64(i))))
		if i == 2 || i == 299 {
			header, _ := new(shardEncoder).encodeShard(records)
			f.Add(header)
		}
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		s, _, err := parseShard(stored)
		for offset := 0; err == nil && offset < shardSize; offset++ {
			if code := s.getCode(uint16(offset)); code > s.countValues() {
				t.Fatalf("offset %d has the code %d, but the shard has %d values", offset, code, s.countValues())
			}
		}
	})
}

func TestSpoolKeepsOrderAcrossSpills(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	s := spool{maxBufferedBytes: 50}
	defer s.close()
	var buckets [3]bucket
	var expected [3]string
	for i := range 100 {
		record := fmt.Sprint(i, ",")
		expected[i*i%3] += record
		testutil.RequireNoError(t, s.addRecord(&buckets[i*i%3], []byte(record)))
	}
	for i := range buckets {
		if actual, err := s.readBucket([]byte("stale"), &buckets[i]); err != nil || string(actual) != expected[i] || s.file.Size() == 0 {
			t.Errorf("bucket %d: got %q and the error %v after spilling %d bytes, expected %q", i, actual, err, s.file.Size(), expected[i])
		}
	}
}
