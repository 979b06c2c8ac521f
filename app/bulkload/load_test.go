package bulkload

import (
	"fmt"
	"strings"
	"testing"

	"spoor/app/engine/enginetest"
)

func TestReadAnyInfersLabelsFromInput(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                     "the file is empty",
		"device\n":                             "the input has no ids",
		"a\r\n\r\n b \r\na\r\nnew\r\nnull\r\n": "file 2+1",
		"device_id,city\na,x\n":                "file 1+0",
		"a,vip\nb,vip\na,big spender\n":        "big spender 1+0, vip 2+0",
		"Label;Device\nvip;a\nvip;new\n":       "vip 1+1",
		"user,label\na,vip\n":                  "vip 1+0",
		"7\n7.0\n":                             "file 0+1",
		"a,vip\nb\n":                           "line 2: the label is missing",
		"a\n1.8E+18\n":                         "line 2: the id 1.8E+18 was rounded",
		"a\nb\xe9\n":                           "line 2: the id is not valid UTF-8",
		"Opt-outs, March\nfrom the CRM\n\"\"\nID\na\n": "file 1+0",
		"a\nb\ndevice\nnew\n":                          `line 3: "device" looks like a header`,
		"vip,new\nvip,a\n":                             "line 2: the second column has a known id",
		"new,vip\na,b\n":                               "b 1+0, vip 0+1",
		"PAR1\x15\x04\x15,\xff\x00,x\n":                "line 1: the input is Parquet",
		"# Source: the CRM\ndevice\na\n":               "file 1+0",
		"id,label\n":                                   "the input has no ids",
		"id,tag,segment\na,x,y\n":                      "the label column is ambiguous",
		"a,b,c\n":                                      "line 1: the row has 3 columns",
		"a,..\n":                                       `line 1: invalid label name ".."`,
		"\x3a\x30\x00\x00\x00\x00\x00\x00":             "bits must be ids or ordinals",
	} {
		e := enginetest.New(t, enginetest.Options{})
		e.MustSendRecords(`{"device":"a","time":"2026-03-01T00:00:00Z"}`, `{"device":"b","time":"2026-03-01T00:00:00Z"}`)
		loader := NewLoader(e.Engine, Options{})
		var loaded []Loaded
		err := loader.ReadAny(t.Context(), "file", true, strings.NewReader(text), "")
		if err == nil {
			loaded, err = loader.Save(t.Context())
		}
		var got []string
		for _, l := range loaded {
			got = append(got, fmt.Sprintf("%s %d+%d", l.Name, l.Count, l.Unknown))
		}
		if strings.Join(got, ", ") != expected && (err == nil || !strings.HasPrefix(err.Error(), expected)) {
			t.Errorf("%q: got %v, %v, expected %s", text, got, err, expected)
		}
	}
}

func FuzzList(f *testing.F) {
	f.Add("id,label\na,\"b\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		list, err := OpenList(strings.NewReader(text), "device", Options{})
		if err != nil {
			return
		}
		_ = list.ForEachRow(func(id, _ string) error {
			if id == "" || id != strings.TrimSpace(id) {
				t.Fatalf("%q is not a normalised id", id)
			}
			return nil
		})
	})
}

func TestLoaderRejectsTooManyUnknownIDs(t *testing.T) {
	loader := NewLoader(enginetest.New(t, enginetest.Options{}).Engine, Options{})
	loader.remainingUnknownIDs = 2
	err := loader.Read(t.Context(), "x", strings.NewReader("a\nb\nc\n"), CSV, "")
	if err == nil {
		_, err = loader.Save(t.Context())
	}
	if err == nil || !strings.Contains(err.Error(), "unknown ids") {
		t.Fatalf("expected the unknown id limit error, got %v", err)
	}
}
