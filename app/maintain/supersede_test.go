package maintain_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"spoor/app/engine/enginetest"
	"spoor/app/maintain"
	"spoor/schema"
	"spoor/store"
	"spoor/store/storetest"
)

// formatRevision returns a GPS fix at latitude that observes bssid, or no station if bssid is empty.
func formatRevision(device string, id, revision int, latitude float64, bssid string) string {
	if bssid != "" {
		bssid = fmt.Sprintf(`,"wifi":[{"bssid":%q}]`, bssid)
	}
	eventTime := enginetest.MustParseTime("2026-03-01T00:00:00Z") + schema.Time(id)
	return fmt.Sprintf(`{"device":%q,"time":%d,"id":%d,"revision":%d,"position":{"lat":%v,"lon":11.65,"accuracy":5}%s}`, device, int64(eventTime), id, revision, latitude, bssid)
}

func TestCorrectionReplacesLearnedObservations(t *testing.T) {
	for name, c := range map[string]struct {
		correction string
		expected   map[string]int
	}{
		"other station":   {formatRevision("a", 1, 2, 48.12, sharedBSSID), map[string]int{homeBSSID: 1, sharedBSSID: 2}},
		"other position":  {formatRevision("a", 1, 2, 48.1205, homeBSSID), map[string]int{homeBSSID: 2, sharedBSSID: 1}},
		"no stations":     {formatRevision("a", 1, 2, 48.12, ""), map[string]int{homeBSSID: 1, sharedBSSID: 1}},
		"only a revision": {formatRevision("a", 1, 2, 48.12, homeBSSID), map[string]int{homeBSSID: 2, sharedBSSID: 1}},
		"lower revision":  {formatRevision("a", 1, 0, 48.12, sharedBSSID), map[string]int{homeBSSID: 2, sharedBSSID: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			e := enginetest.New(t, enginetest.Options{Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
			e.MustSendRecords(formatRevision("a", 1, 1, 48.12, homeBSSID), formatRevision("a", 2, 0, 48.12, homeBSSID), formatRevision("b", 1, 0, 48.12, sharedBSSID))
			e.Maintain()
			e.Maintain() // the next run no longer reads the first epoch's flags
			for range 2 {
				e.MustSendRecords(c.correction)
				e.Maintain()
				expectObservationCounts(t, e.Library, c.expected)
			}
			e.Erase("a")
			e.Maintain()
			expectObservationCounts(t, e.Library, map[string]int{sharedBSSID: 1})
		})
	}
}

func TestCorrectionIsLearnedOnceAfterFailedAttempt(t *testing.T) {
	errInjected := errors.New("injected write failure")
	for failingWrite := 1; ; failingWrite++ {
		remainingWrites := -1
		faulty := &storetest.FaultInjector{Store: storetest.NewMemory()}
		faulty.Hook = func(w storetest.Write) error {
			if !slices.ContainsFunc(w.Mutations, func(m store.Mutation) bool { return m.Table != store.Control }) {
				return nil
			}
			if remainingWrites--; remainingWrites == 0 {
				return storetest.FailAfterWrite(errInjected)
			}
			return nil
		}
		e := enginetest.New(t, enginetest.Options{Store: faulty, Salt: "salt", Clock: enginetest.NewClock("2026-03-01T12:00:00Z")})
		e.MustSendRecords(formatRevision("a", 1, 0, 48.12, homeBSSID), formatRevision("a", 2, 0, 48.12, homeBSSID), formatRevision("a", 3, 0, 48.12, homeBSSID))
		e.Maintain()
		e.MustSendRecords(formatRevision("a", 1, 1, 48.12, sharedBSSID))
		remainingWrites = failingWrite
		_, err := e.Maintainer.Run(t.Context(), maintain.Options{})
		if err != nil && !errors.Is(err, errInjected) {
			t.Fatal(err)
		}
		if remainingWrites > 0 {
			if failingWrite == 1 {
				t.Fatal("no write failure was injected")
			}
			return
		}
		e = e.Restart()
		e.Maintain()
		if expectObservationCounts(t, e.Library, map[string]int{homeBSSID: 2, sharedBSSID: 1}); t.Failed() {
			t.Fatalf("after a failure of write %d", failingWrite)
		}
	}
}
