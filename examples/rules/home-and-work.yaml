description: The places where it spent the most nights, and the most days in office hours.
expr: |
  {
    "home": top_place("-30d", "now", "22:00-06:00"),
    "work": top_place("-30d", "now", "10:00-16:00")
  }
cases:
  - name: a day's commute, with lunch out
    events:
      - {device: a, time: "2026-03-02T05:00:00", position: {lat: 39.90, lon: 116.40}}
      - {device: a, time: "2026-03-02T10:00:00", position: {lat: 39.98, lon: 116.31}}
      - {device: a, time: "2026-03-02T12:30:00", position: {lat: 39.97, lon: 116.33}}
      - {device: a, time: "2026-03-02T15:00:00", position: {lat: 39.98, lon: 116.31}}
    at: "2026-03-03"
    want: {home: wx4fbxx, work: wx4eqwn}
  - name: two nights at home with no events, and one busy night out
    events:
      - {device: a, time: "2026-03-01T21:00:00", position: {lat: 39.90, lon: 116.40}}
      - {device: a, time: "2026-03-02T07:00:00", position: {lat: 39.90, lon: 116.40}}
      - {device: a, time: "2026-03-02T23:00:00", position: {lat: 39.97, lon: 116.33}}
      - {device: a, time: "2026-03-03T00:30:00", position: {lat: 39.97, lon: 116.33}}
      - {device: a, time: "2026-03-03T02:00:00", position: {lat: 39.97, lon: 116.33}}
      - {device: a, time: "2026-03-03T21:30:00", position: {lat: 39.90, lon: 116.40}}
      - {device: a, time: "2026-03-04T07:30:00", position: {lat: 39.90, lon: 116.40}}
    at: "2026-03-05"
    want: {home: wx4fbxx, work: null}
  - name: never seen by day
    events:
      - {device: a, time: "2026-03-02T23:00:00", position: {lat: 39.90, lon: 116.40}}
    at: "2026-03-03"
    want: {home: wx4fbxx, work: null}
