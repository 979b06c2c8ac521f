package schema

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParseMACAcceptsPlatformFormats(t *testing.T) {
	for _, text := range []string{"a4:00:0b:00:00:01", "A4-00-0B-00-00-01", "a400.0b00.0001", "A4000B000001", "a4:0:b:0:0:1",
		"a400-0b00-0001", "a4000b-000001", " a4 00 0b 00 00 01 ", "0xa4000b000001", "a4.00.0b.00.00.01"} {
		if mac, ok := ParseMAC(text); !ok || mac != 0xa4000b000001 {
			t.Errorf("%q: got %v, %v", text, mac, ok)
		}
	}
	for _, text := range []string{"", "a4:00:0b:00:00", "a4:00:0b:00:00:0g", "a4000b00001", "10.0.1", "a4:00-0b:00:00:01", "a4::0b:00:00:01", "a4:00:0b:00:00:01:02"} {
		if mac, ok := ParseMAC(text); ok {
			t.Errorf("%q: got %v", text, mac)
		}
	}
	for mac, expected := range map[MAC]bool{0: false, 0x020000000000: false, 0xffffffffffff: false, 0x030000000001: true} {
		if mac.Valid() != expected {
			t.Errorf("%v: expected Valid to be %v", mac, expected)
		}
	}
}

func TestParseCellIDNormalizesAndValidates(t *testing.T) {
	for text, expected := range map[string]string{
		"lte-460-0-4097-20003973": "lte-460-0-4097-20003973", "WCDMA-460-01-1-70000": "umts-460-1-1-70000",
		"NB-IoT-1-1-1-1": "lte-1-1-1-1", "5G-310-260-9000000-60000000003": "nr-310-260-9000000-60000000003",
		"gsm-262-1-1200-65535": "", "gsm-262-1-1200-70000": "", "lte-262-1-65535-5": "", "lte-262-1-5-268435455": "",
		"nr-262-1-5-2147483647": "", "lte-0-0-1-1": "", "lte-262-1-1-0": "", "lte-65998-1-1-1": "", "lte-1-1-1": "", "wifi-1-1-1-1": "",
	} {
		got := ""
		if cell, ok := ParseCellID(text); ok && cell.Valid() {
			got = cell.String()
		}
		if got != expected {
			t.Errorf("%q: got %q, expected %q", text, got, expected)
		}
	}
}

func TestNormalizeIDCanonicalizesAndRejectsPlaceholders(t *testing.T) {
	const uuid = "6d92078a-8246-4ba4-ae5b-76104861e7dc"
	for text, expected := range map[string]string{strings.ToUpper(uuid): uuid, "{" + uuid + "}": uuid, "A4-00-00-00-00-01": "a4:00:00:00:00:01", " d1 ": "d1"} {
		if got, err := NormalizeID(text); got != expected {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"007", "0", "000", "123456789012", "1234-5678-9012", "Alice", "店/7 a%2F", "-3766087376657242967", "nullah"} {
		if got, err := NormalizeID(text); got != text {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", " ", "NULL", "None", "<nil>", "(null)", "NaN", "<NA>", `\N`, "[object Object]", "{}", `""`, "unknown",
		"00000000-0000-0000-0000-000000000000", "02:00:00:00:00:00", "000000000000000", strings.Repeat("x", MaxIDBytes+1)} {
		if got, err := NormalizeID(text); err == nil {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestParseTimeAcceptsCommonFormats(t *testing.T) {
	s := &Schema{Zone: time.FixedZone("", 8*3600)}
	const expected = Time(1773554400000) // 14:00 on 15 March 2026 in that zone
	for _, text := range []string{"2026-03-15T06:00:00Z", "2026-03-15t06:00:00.0009z", "2026-03-15 14:00:00", "2026-03-15T01:00:00-05:00",
		"2026-03-15T14:00+0800", "2026-03-15 06:00:00+00", "2026-03-15 06:00:00 UTC", "2026-03-15 14:00:00 +0800 CST m=+0.01", "2026/3/15 14:00",
		"2026-03-15T14:00:00+08:00[Asia/Shanghai]", "20260315T060000Z", "20260315140000", "3/15/2026 2:00 PM", "3/15/26 14:00", "15.03.2026 14:00:00,000",
		"15/03/2026 14:00", "15-Mar-26 14:00", "March 15th, 2026 at 2:00\u202fp.m.", "Sun, 15 Mar 2026 06:00:00 GMT", "Sun Mar 15 06:00:00 UTC 2026",
		"Sun Mar 15 2026 14:00:00 GMT+0800 (China Standard Time)", "15/Mar/2026:06:00:00 +0000", "2026年3月15日 下午2:00", "/Date(1773554400000)/",
		"1773554400", " 1773554400000 ", "1773554400000000", "1773554400000000000", "1773554400.0", "1.7735544e9", "1773554400.000000000001"} {
		if got, err := s.ParseTime(Text(text)); got != expected {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{"01/02/2026": "--date-order", "15/03/26": "--date-order", "1.77355E+12": "spreadsheet", "yesterday": "not a time",
		"2026-02-30T00:00:00Z": "not a time", "2026-03-15 14:00:00 CST": "not a time", "2026-03-15T25:00:00Z": "not a time", "14:00": "not a time", "1e30": "too large", "": "not a time"} {
		if got, err := s.ParseTime(Text(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for order, expected := range map[DateOrder]string{DayFirst: "2003-02-01", MonthFirst: "2003-01-02", YearFirst: "2001-02-03"} {
		if got, err := s.parseTimeWithOrder(Text("01/02/03"), order); err != nil || s.ToDay(got).String() != expected {
			t.Errorf("%s: got %v, %v", order, got, err)
		}
	}
}

func TestParseTimeRoundTripsLayouts(t *testing.T) {
	s := &Schema{Zone: time.UTC}
	rapid.Check(t, func(t *rapid.T) {
		expected := Time(rapid.Int64Range(4e11, 4e12).Draw(t, "time"))
		local := expected.UTC().In(time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "zone")))
		for _, v := range []Value{Text(local.Format(time.RFC3339Nano)), Text(local.String()), Text(local.Format("Jan 2 2006 3:04:05.000 PM -0700")),
			Decimal(int64(expected), 3), Integer(int64(expected)), Integer(local.UnixMicro()), Integer(local.UnixNano())} {
			if got, err := s.ParseTime(v); got != expected {
				t.Fatalf("%v: got %v, %v", v, got, err)
			}
		}
	})
}

func TestParseBoundAcceptsRelativeAndAbsoluteTimes(t *testing.T) {
	s := &Schema{Zone: time.UTC}
	const now, hour = Time(1772344800000), 3600_000
	for text, expected := range map[string]Time{"now": now, "-7d": now - 168*hour, "-1h30m": now - 1.5*hour, "now-2w": now - 336*hour, "+1ms": now + 1} {
		if got, relative, err := s.ParseBound(text, now); got != expected || !relative {
			t.Errorf("%q: got %v, %v, %v", text, got, relative, err)
		}
	}
	for text, expected := range map[string]Time{"2026-03-01": now - 6*hour, "2026-03-01T14:00:00 08:00": now, "2026-03-01 06:00": now, "1772344800": now, "1900-01-01": 0} {
		if got, relative, err := s.ParseBound(text, now); got != expected || relative || err != nil {
			t.Errorf("%q: got %v, %v, %v", text, got, relative, err)
		}
	}
	for _, text := range []string{"", "soon", "7d", "-7", "-d", "2026", "-99999999w", "nowhere"} {
		if got, _, err := s.ParseBound(text, now); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func parseCommonFormats(s *Schema) bool {
	_, mac := ParseMAC("38:bb:17:61:72:3f")
	_, radio := ParseRadio("GSM")
	_, idErr := NormalizeID("406dbd10-8495-4ce8-84a9-decbf1420b44")
	_, shortErr := NormalizeID("gate-7")
	_, timeErr := s.ParseTime(Text("2026-03-01T00:39:58.892Z"))
	return mac && radio && idErr == nil && shortErr == nil && timeErr == nil
}

func TestParsingCommonFormatsDoesNotAllocate(t *testing.T) {
	s := &Schema{Zone: time.UTC}
	if n := testing.AllocsPerRun(10, func() { parseCommonFormats(s) }); n > 0 || !parseCommonFormats(s) {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkParseCommonFormats(b *testing.B) {
	s := &Schema{Zone: time.UTC}
	for b.Loop() {
		parseCommonFormats(s)
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"a4:0:b:0:0:1", "lte-1-1-1-1", "2026-03-15T01:00:00.5-05:00", "3/15/26 2:00 PM", "-1h30m", "1.5e9", "{6D92078A-8246-4BA4-AE5B-76104861E7DC}"} {
		f.Add(seed)
	}
	s := &Schema{Zone: time.UTC}
	f.Fuzz(func(t *testing.T, text string) {
		if mac, ok := ParseMAC(text); ok && mac >= 1<<48 {
			t.Errorf("address %x", uint64(mac))
		}
		if cell, ok := ParseCellID(text); ok {
			if reparsed, _ := ParseCellID(cell.String()); reparsed != cell {
				t.Errorf("cell %v became %v", cell, reparsed)
			}
		}
		if id, err := NormalizeID(text); err == nil {
			if reparsed, err := NormalizeID(id); reparsed != id {
				t.Errorf("id %q became %q, %v", id, reparsed, err)
			}
		}
		if bound, _, err := s.ParseBound(text, 1e12); err == nil && (bound < 0 || bound > MaxTime) {
			t.Errorf("bound %d", bound)
		}
	})
}

// A leading space bypasses the fast path of NormalizeID.
func TestNormalizeIDFastPathMatchesSlowPath(t *testing.T) {
	for _, id := range []string{"a40a8de4-6a4e-49cc-b38e-721d89b350a8", "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"} {
		for at := range len(id) {
			for _, c := range []string{"A", "F", "z", "-", " ", "'", "\xff"} {
				text := id[:at] + c + id[at+1:]
				got, err := NormalizeID(text)
				if expected, expectedErr := NormalizeID(" " + text); got != expected || (err == nil) != (expectedErr == nil) {
					t.Fatalf("%q returned %q, %v, but with padding %q, %v", text, got, err, expected, expectedErr)
				}
			}
		}
	}
}
