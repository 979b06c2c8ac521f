package maintain_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"spoor/app/engine/enginetest"
	"spoor/store"
	"spoor/store/storetest"
)

func TestIngestSlowsOnlyWhileRunIsBehind(t *testing.T) {
	const interval = time.Minute
	for name, runError := range map[string]error{"the run finishes": nil, "the run fails": errors.New("injected failure")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resume := make(chan struct{})
				faulty := &storetest.FaultInjector{Store: storetest.NewMemory(), Hook: func(w storetest.Write) error {
					if w.Mutations[0].Table != store.Bitmaps {
						return nil
					}
					<-resume
					return runError
				}}
				e, eventCount := enginetest.New(t, enginetest.Options{Store: faulty}), 0
				timeIngest := func(chunkCount, chunkRecords int) time.Duration {
					start := time.Now()
					for range chunkCount {
						var lines strings.Builder
						for range chunkRecords {
							eventCount++
							fmt.Fprintf(&lines, `{"device":"d","time":%d}`+"\n", start.UnixMilli()-int64(eventCount))
						}
						e.MustSendRecords(lines.String())
					}
					return time.Since(start)
				}
				ctx, cancel := context.WithCancel(t.Context())
				var loop sync.WaitGroup
				defer loop.Wait()
				defer cancel()
				loop.Go(func() { e.Maintainer.RunPeriodically(ctx, interval, 2) })
				timeIngest(1, 100_000)
				time.Sleep(10 * interval)
				if elapsed := timeIngest(3, 1000); elapsed < time.Second || elapsed > 3*time.Second || e.Maintainer.BackPressure.GetWaitTime() < time.Second {
					t.Errorf("3,000 records took %s while the run was stuck, expected about 2s", elapsed)
				}
				close(resume)
				time.Sleep(time.Second)
				if elapsed := timeIngest(3, 1000); elapsed > time.Second/2 || e.Maintainer.BackPressure.IsBehind() {
					t.Errorf("3,000 records took %s after the run, expected no limit", elapsed)
				}
			})
		})
	}
}
