package city

import (
	"bytes"
	"fmt"
	"time"
)

// The ids of the example devices.
const (
	TravellerID   = "traveller" // a device that is in two cities ten minutes apart
	StationaryID  = "villager"  // a stationary device, located once by a cell tower with a range of 50 km
	CommuterID    = "commuter"  // a device that is at home each night, and at work each day
	LapsedBuyerID = "lapsed"    // a device with purchases weeks ago, and only a page view since
	// farmSize devices, from farm-0, are connected to one access point at all hours.
	farmSize = 30
)

// GenerateExampleDevices returns a cell tower's CSV line and the example devices' events up to end.
func GenerateExampleDevices(end time.Time) (cell, events []byte) {
	var out bytes.Buffer
	writeEvent := func(device string, age time.Duration, event, extraFields string) {
		fmt.Fprintf(&out, `{"device":%q,"time":%d,"event":%q,"app":"com.example.app0","os":"android",%s}`+"\n", device, end.Add(-age).UnixMilli(), event, extraFields)
	}
	formatPosition := func(lat, lon float64) string {
		return fmt.Sprintf(`"position":{"lat":%.5f,"lon":%.5f,"accuracy":10}`, lat, lon)
	}
	const day = 24 * time.Hour
	writeEvent(TravellerID, 70*time.Minute, "login", formatPosition(39.9, 116.4))
	writeEvent(TravellerID, 60*time.Minute, "login", formatPosition(31.23, 121.47))
	writeEvent(StationaryID, 61*time.Minute, "launch", formatPosition(40.1, 116.6))
	writeEvent(StationaryID, 60*time.Minute, "tap", `"cell":[{"radio":"gsm","mcc":460,"mnc":0,"area":9000,"cell":9001}]`)
	for age := time.Duration(0); age < 14*day; age += 2 * time.Hour {
		if hour := end.Add(-age).Hour(); hour >= 8 && hour < 18 {
			writeEvent(CommuterID, age, "page_view", formatPosition(39.98, 116.31))
		} else {
			writeEvent(CommuterID, age, "page_view", formatPosition(39.9, 116.4))
		}
	}
	for _, age := range []time.Duration{27 * day, 24 * day, 20 * day} {
		writeEvent(LapsedBuyerID, age, "purchase", `"amount":49.5`)
	}
	writeEvent(LapsedBuyerID, day, "page_view", formatPosition(39.85, 116.3))
	for n := range farmSize {
		for age := time.Duration(n) * time.Second; age < day; age += 2 * time.Hour {
			writeEvent(fmt.Sprint("farm-", n), age, "ad_view", `"wifi":[{"bssid":"00:00:5e:00:53:01","rssi":-40,"connected":true}],`+formatPosition(39.75, 116.2))
		}
	}
	return []byte("GSM,460,0,9000,9001,,116.600000,40.505000,50000,100,1,1700000000,1770000000,\n"), out.Bytes()
}
