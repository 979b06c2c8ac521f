package demo

import (
	"strings"
	"testing"

	"spoor/app/demo/city"
	"spoor/app/engine/enginetest"
	"spoor/internal/testutil"
	"spoor/query/expr"
	"spoor/query/rule"
)

func TestExampleRulesMatchExampleDevices(t *testing.T) {
	e := enginetest.New(t, enginetest.Options{})
	_, err := Load(t.Context(), e.Engine, 2000, "", func(lines []byte) (int, error) { return e.MustSendRecords(string(lines)).Accepted, nil })
	testutil.RequireNoError(t, err)
	for _, c := range [][3]string{
		{"impossible-travel", city.TravellerID, "true"}, {"impossible-travel", city.StationaryID, "false"},
		{"device-farm", "farm-3", "true"}, {"device-farm", city.CommuterID, "false"},
		{"lapsed-buyer", city.LapsedBuyerID, "true"}, {"lapsed-buyer", city.CommuterID, "false"},
		{"home-and-work", city.CommuterID, `{"home":"wx4fbxx","work":"wx4eqwn"}`},
		{`distinct("district")`, city.StationaryID, "2"}, // the device's outlier event is located, but the rule ignores it
	} {
		found, err := e.Rules.GetRule(t.Context(), c[0], 0)
		if strings.Contains(c[0], "(") {
			found, err = e.Rules.CompileDraft(t.Context(), expr.Definition{Expr: c[0]})
		}
		testutil.RequireNoError(t, err)
		if r, err := e.Rules.Evaluate(t.Context(), found, c[1], rule.EvalOptions{}); err != nil || string(r.Result) != c[2] {
			t.Errorf("%v: got %+v, %v", c, r, err)
		}
	}
}
