description: In the last day, it moved faster than an airliner.
params:
  kmh: {type: double, default: 1000}
expr: speed("-1d", "now") > params.kmh
message: '{{id}} moved at {{int(speed("-1d", "now"))}} km/h'
# To receive alerts, start the server with --notify ops=URL and add:
# notify: ops
# cooldown: 1h
cases:
  - name: Beijing, and Shanghai ten minutes later
    events:
      - {device: a, time: "2026-03-01T10:00:00Z", position: {lat: 39.90, lon: 116.40, accuracy: 10}}
      - {device: a, time: "2026-03-01T10:10:00Z", position: {lat: 31.23, lon: 121.47, accuracy: 10}}
    at: "2026-03-01T12:00:00Z"
    want: true
  - name: the same journey by air
    events:
      - {device: a, time: "2026-03-01T09:00:00Z", position: {lat: 39.90, lon: 116.40, accuracy: 10}}
      - {device: a, time: "2026-03-01T11:30:00Z", position: {lat: 31.23, lon: 121.47, accuracy: 10}}
    at: "2026-03-01T12:00:00Z"
    want: false
  - name: a jump of 45 km in a minute, to a fix that is only good to 50 km
    events:
      - {device: a, time: "2026-03-01T10:00:00Z", position: {lat: 39.90, lon: 116.40, accuracy: 10}}
      - {device: a, time: "2026-03-01T10:01:00Z", position: {lat: 40.305, lon: 116.40, accuracy: 50000}}
    at: "2026-03-01T12:00:00Z"
    want: false
