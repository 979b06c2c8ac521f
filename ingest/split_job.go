package ingest

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// splitJob splits original into n jobs. Its Release and done callbacks are each still called once.
func splitJob(original job, n int) []job {
	var unreleased atomic.Int32
	unreleased.Store(int32(n))
	release := func() {
		if unreleased.Add(-1) == 0 && original.chunk.Release != nil {
			original.chunk.Release()
		}
	}
	parts, records := make([]job, n), original.chunk.Records
	for i, done := range splitCallback(original.done, n) {
		parts[i] = original
		parts[i].chunk.Records, parts[i].chunk.Release, parts[i].done = records[i*len(records)/n:(i+1)*len(records)/n], release, done
	}
	return parts
}

// splitCallback returns n callbacks. The last one called passes their merged outcomes to done.
func splitCallback(done func(Outcome, error), n int) []func(Outcome, error) {
	var lock sync.Mutex
	var firstErr error
	callbacks, outcomes, remaining := make([]func(Outcome, error), n), make([]Outcome, n), n
	for i := range callbacks {
		callbacks[i] = func(o Outcome, err error) {
			lock.Lock()
			defer lock.Unlock()
			if outcomes[i], firstErr, remaining = o, cmp.Or(firstErr, err), remaining-1; remaining == 0 {
				done(mergeOutcomes(outcomes), firstErr)
			}
		}
	}
	return callbacks
}

func mergeOutcomes(outcomes []Outcome) Outcome {
	var sum Summary
	var rejected []Rejection
	for _, o := range outcomes {
		sum.Add(o.Summary())
		rejected = append(rejected, o.Rejected...)
	}
	return Outcome{sum.Accepted, sum.Located, sum.Erased, sum.IgnoredStations, rejected}
}
