package geofence

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"spoor/internal/testutil"
	"spoor/schema"
	"spoor/store/journal"
	"spoor/store/storetest"
)

// BenchmarkAnnotate locates events that are scattered over all geofences, which is the worst case for the cache of shapes.
func BenchmarkAnnotate(b *testing.B) {
	for _, geofenceCount := range []int{100, 10_000} {
		b.Run(fmt.Sprint(geofenceCount, "x2000"), func(b *testing.B) {
			ctx, s, random := b.Context(), storetest.NewMemory(), rand.New(rand.NewPCG(1, 2))
			parsed, err := schema.Parse([]byte("entity: device"))
			testutil.RequireNoError(b, err)
			testutil.RequireNoError(b, journal.Create(ctx, s, journal.Settings{Schema: parsed, Buckets: 1}))
			j, err := journal.Open(ctx, s)
			testutil.RequireNoError(b, err)
			getCentre := func(i int) (lon, lat float64) { return 116 + float64(i%100)/100, 40 + float64(i/100)/100 }
			registry, definitions := NewRegistry(j), make([]Definition, geofenceCount)
			for i := range definitions {
				lon, lat := getCentre(i)
				o := outline{{generateStar(random, lon, lat, 0.005, 2000)}}
				_, bound := o.unwrap()
				definitions[i] = Definition{fmt.Sprint(i), o.encode(), o.countPoints(), bound}
			}
			_, err = registry.Save(ctx, definitions)
			testutil.RequireNoError(b, err)
			events := []*schema.Event{{}}
			for b.Loop() {
				lon, lat := getCentre(random.IntN(geofenceCount))
				events[0].Position = schema.NewGPSFix(lat+(random.Float64()-0.5)/100, lon+(random.Float64()-0.5)/100, 5)
				testutil.RequireNoError(b, registry.Annotate(ctx, j.LastState(), nil, events))
			}
		})
	}
}
