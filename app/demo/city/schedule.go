package city

import (
	"math/rand/v2"
	"time"
)

// chooseVenue returns d's venue at a local time: its home at night, and usually its workplace by day.
func (c *City) chooseVenue(r *rand.Rand, d *device, at time.Time) *venue {
	index, percentile := sampleSkewed(r, len(c.venues)), r.IntN(100)
	switch hour := at.Hour(); {
	case hour >= 9 && hour < 17:
		if percentile < 90 {
			index = d.workVenue
		}
	case hour >= 22 || hour < 7 || percentile < 30:
		index = d.homeVenue
	}
	return &c.venues[index]
}

// Resident is the ground truth of one device. Home and Work are a latitude and a longitude.
type Resident struct {
	ID         string
	Home, Work [2]float64
}

// ListResidents returns the ground truth of every device.
func (c *City) ListResidents() []Resident {
	residents := make([]Resident, len(c.devices))
	for i, d := range c.devices {
		r := &residents[i]
		r.ID = d.id
		r.Home[0], r.Home[1] = c.venues[d.homeVenue].position.toLatLon()
		r.Work[0], r.Work[1] = c.venues[d.workVenue].position.toLatLon()
	}
	return residents
}
