package aggregate

import (
	"errors"
	"fmt"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
)

func TestTopEntitiesFitABudgetThatAllRowsExceed(t *testing.T) {
	s, err := schema.Load("mobile")
	testutil.RequireNoError(t, err)
	for _, limit := range []int{2, 0} {
		table := NewTable(&Definition{Schema: s, GroupBy: []string{"device"}, Metrics: []Metric{{Max, "n"}}, OrderBy: 1, Limit: limit, Budget: &Budget{MaxBytes: 1 << 20}})
		for i := int64(0); i < 5000 && err == nil; i++ {
			table.StartEntity(0)
			err = table.Add([]*schema.Event{{Entity: fmt.Sprint("d", i), Fields: []schema.Field{{Name: "n", Value: schema.Integer(i % 2500)}}}})
		}
		if actual := fmt.Sprint(table.ListRows()); limit > 0 && (err != nil || actual != "[[d2499 2499] [d4999 2499]]") {
			t.Errorf("got rows %s and error %v", actual, err)
		}
	}
	if !errors.Is(err, ErrBudgetExceeded) {
		t.Errorf("got error %v without a limit", err)
	}
}
