package alert

import (
	"errors"
	"maps"
	"sync"
	"time"

	"spoor/query"
	"spoor/store/journal"
)

// limiter keeps evaluations that exceed their budget from delaying the others. Each failure adds penaltyFactor times its duration to a
// penalty that decays in real time, and a key above maxPenalty is skipped. Only an entity's first failure also counts against its rule, so
// an expensive rule is throttled quickly, but one large entity cannot disable a rule for all others.
type limiter struct {
	mu          sync.RWMutex
	penaltyEnds map[limiterKey]time.Time
	lastLogged  map[string]time.Time
}

// limiterKey identifies a rule and one entity, or the whole rule if entity is zero.
type limiterKey struct {
	rule   string
	entity journal.Key
}

const (
	penaltyFactor = 20
	maxPenalty    = time.Minute
	// penaltyRetention is how long a key is kept after its penalty has expired.
	penaltyRetention = 10 * time.Minute
)

func (l *limiter) isThrottled(name string, entity journal.Key) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, d := range [...]limiterKey{{rule: name}, {name, entity}} {
		if penaltyEnd, found := l.penaltyEnds[d]; found && time.Until(penaltyEnd) > maxPenalty {
			return true
		}
	}
	return false
}

// recordFailure adds the penalty, and reports whether the rule's last logged failure is over a minute old.
func (l *limiter) recordFailure(name string, entity journal.Key, elapsed time.Duration) (shouldLog bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.penaltyEnds == nil {
		l.penaltyEnds, l.lastLogged = map[limiterKey]time.Time{}, map[string]time.Time{}
	}
	now := time.Now()
	addPenalty := func(d limiterKey) {
		l.penaltyEnds[d] = now.Add(max(l.penaltyEnds[d].Sub(now), 0) + penaltyFactor*elapsed)
	}
	_, known := l.penaltyEnds[limiterKey{name, entity}]
	if !known {
		addPenalty(limiterKey{rule: name})
	}
	if elapsed > time.Millisecond { // the threshold bounds the map's size, since faster failures can be numerous
		addPenalty(limiterKey{name, entity})
	}
	if shouldLog = now.Sub(l.lastLogged[name]) > time.Minute; shouldLog {
		l.lastLogged[name] = now
		maps.DeleteFunc(l.penaltyEnds, func(_ limiterKey, penaltyEnds time.Time) bool { return now.Sub(penaltyEnds) > penaltyRetention })
	}
	return shouldLog
}

// reportRuleError logs only the error's kind, since its message may contain the entity's values.
func (s *Service) reportRuleError(name string, entity journal.Key, elapsed time.Duration, err error) {
	overBudget := errors.Is(err, query.ErrLimitExceeded)
	if !overBudget {
		elapsed = 0
	}
	if s.limiter.recordFailure(name, entity, elapsed) {
		s.Log.Warn("evaluation of an alerting rule failed, so alerts may be missing: see `spoor alerts --failed`", "rule", name, "over_budget", overBudget)
	}
}
