package alert

import (
	"testing"
	"time"

	"spoor/store/journal"
)

func TestLimiterThrottlesExpensiveEntityNotItsRule(t *testing.T) {
	var a limiter
	largeEntity, otherEntity := journal.Key{1}, journal.Key{2}
	for n := range byte(100) {
		a.recordFailure("alarm", largeEntity, 2*time.Second)
		a.recordFailure("greedy", journal.Key{3, n}, 2*time.Second)
	}
	if !a.isThrottled("alarm", largeEntity) || a.isThrottled("alarm", otherEntity) {
		t.Error("expected the rule to be throttled for largeEntity only")
	}
	if !a.isThrottled("greedy", otherEntity) {
		t.Error("expected a rule that is expensive for all entities to be throttled")
	}
}
