package demo

import (
	"encoding/json"
	"testing"
	"time"

	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/rule"
	"spoor/schema"
)

func TestHomeAndWorkExampleFindsTrueLocations(t *testing.T) {
	const eventCount = 10_000
	e := enginetest.New(t, enginetest.Options{Timezone: "America/Los_Angeles"})
	_, err := Load(t.Context(), e.Engine, eventCount, "", func(lines []byte) (int, error) { return e.MustSendRecords(string(lines)).Accepted, nil })
	testutil.RequireNoError(t, err)
	example, err := e.Rules.GetRule(t.Context(), "home-and-work", 0)
	testutil.RequireNoError(t, err)
	residents := city.New(newCityOptions(eventCount, time.Now())).ListResidents()
	correctCount, incorrectCount := 0, 0
	for _, resident := range residents {
		r, err := e.Rules.Evaluate(t.Context(), example, resident.ID, rule.EvalOptions{})
		testutil.RequireNoError(t, err)
		var places map[string]string
		testutil.RequireNoError(t, json.Unmarshal(r.Result, &places))
		for name, expected := range map[string][2]float64{"home": resident.Home, "work": resident.Work} {
			for _, place := range schema.ParseCandidates(schema.PlaceName, places[name]) { // none for null
				if lat, lon := schema.Place(place.Int).Centre(); schema.DistanceMetres(lat, lon, expected[0], expected[1]) < 200 {
					correctCount++
				} else {
					incorrectCount++
				}
			}
		}
	}
	// A device has about 20 uploads, so a few have none with a place at home or at work.
	if total := 2 * len(residents); correctCount < total*90/100 || incorrectCount > total*5/100 {
		t.Errorf("of %d homes and workplaces, %d are correct and %d incorrect; expected at least 90%% and at most 5%%", total, correctCount, incorrectCount)
	}
	t.Logf("%d correct, %d incorrect", correctCount, incorrectCount)
}
