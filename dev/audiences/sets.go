package main

import (
	"context"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"

	"spoor/app/engine"
	"spoor/bitmap"
	"spoor/schema"
	"spoor/store/block"
)

// The parameters of the synthetic month. Values are integers, skewed towards 0.
const (
	firstDay       = schema.Day(20513) // 1 March 2026
	dayCount       = 30
	modelCount     = 400
	appCount       = 500
	eventTypeCount = 10
	android        = 0
	purchase       = 8
	// The audience used an app in the last week, and bought nothing in the last three days.
	appDays, purchaseDays = 7, 3
	// This pseudo-day seeds the attributes that are constant per device.
	deviceAttributeSeed = 255
)

// computeHash is MurmurHash3's finaliser over device, day and drawIndex.
func computeHash(device, day, drawIndex uint64) uint64 {
	h := (device<<16 | day<<8 | drawIndex) ^ 0x4CF2D2BAAE6DA887
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return h ^ h>>33
}

func sampleSkewed(device, day, drawIndex, values uint64) uint64 {
	x := computeHash(device, day, drawIndex) >> 48
	return x * x * x * values >> 48
}

func isActive(device, day uint64) bool { return computeHash(device, day, 0)%4 == 0 }
func getOS(device uint64) uint64       { return sampleSkewed(device, deviceAttributeSeed, 0, 2) }
func getModel(device uint64) uint64    { return sampleSkewed(device, deviceAttributeSeed, 1, modelCount) }

func getApps(device, day uint64) [2]uint64 {
	return [...]uint64{sampleSkewed(device, day, 1, appCount), sampleSkewed(device, day, 2, appCount)}
}

func getEventTypes(device, day uint64) [3]uint64 {
	return [...]uint64{sampleSkewed(device, day, 3, eventTypeCount), sampleSkewed(device, day, 4, eventTypeCount), sampleSkewed(device, day, 5, eventTypeCount)}
}

func formatValue(value uint64) string { return "v" + strconv.FormatUint(value, 10) }

// loadBitmaps bulk loads each day's sets, as a rebuild does. A device's number is its ordinal.
func loadBitmaps(ctx context.Context, e *engine.Engine, devices uint64) error {
	compactor := bitmap.Compactor{Store: e.Journal.Store, Settings: e.Journal.LastState().Settings, UseBulkLoad: true}
	active, os, model := make([][]uint32, 1), make([][]uint32, 2), make([][]uint32, modelCount)
	app, event := make([][]uint32, appCount), make([][]uint32, eventTypeCount)
	for day := range uint64(dayCount) {
		for device := range devices {
			if !isActive(device, day) {
				continue
			}
			add := func(lists [][]uint32, value uint64) { lists[value] = append(lists[value], uint32(device)) }
			add(active, 0)
			add(os, getOS(device))
			add(model, getModel(device))
			for _, value := range getApps(device, day) {
				add(app, value)
			}
			for _, value := range getEventTypes(device, day) {
				add(event, value)
			}
		}
		compactor.Namer = block.ColumnNamer{Sequence: uint32(day)}
		for dimension, lists := range map[string][][]uint32{bitmap.ActiveEntitiesDimension: active, "os": os, "model": model, "app": app, "event": event} {
			for value, list := range lists {
				key := bitmap.NewKey(dimension)
				if dimension != bitmap.ActiveEntitiesDimension {
					key = bitmap.NewKey(dimension, schema.Text(formatValue(uint64(value))))
				}
				if err := compactor.AddSet(ctx, key, firstDay+schema.Day(day), roaring.BitmapOf(list...)); err != nil {
					return err
				}
				lists[value] = list[:0]
			}
		}
	}
	return compactor.Flush(ctx)
}

// computeExpectedCounts counts, with no bitmaps, each app's audience by model.
func computeExpectedCounts(devices uint64) *[appCount][modelCount]uint64 {
	counts := new([appCount][modelCount]uint64)
	for device := range devices {
		if getOS(device) != android {
			continue
		}
		var buffer [2 * appDays]uint64
		used, bought := buffer[:0], false
		for day := uint64(dayCount - appDays); day < dayCount; day++ {
			if isActive(device, day) {
				dayApps, dayEvents := getApps(device, day), getEventTypes(device, day)
				used, bought = append(used, dayApps[:]...), bought || day >= dayCount-purchaseDays && slices.Contains(dayEvents[:], purchase)
			}
		}
		for i, app := range used {
			if !bought && slices.Index(used, app) == i {
				counts[app][getModel(device)]++
			}
		}
	}
	return counts
}
