// The API response fields that the console reads. /openapi.json has the full schemas.

/** An integer above 2^53 keeps its source text in rawJSON. */
type Value = string | number | boolean | { rawJSON: string };

interface JSON {
  rawJSON?(text: string): { rawJSON: string };
}

interface Schema { entity: string; time: string; id: string; timezone: string; indexed: string[]; entities: string[]; query_timeout_seconds: number }
interface Diagnostic { field: string; message: string; line: number; before: string; token: string; after: string; suggestion?: string }
interface Match { type: string; id: string }
interface NearbyPlace extends Match { metres: number }
interface Example extends Match { last: string; values?: Record<string, Value> }

interface BucketCount { time: string; count: number }
interface ValueStats { value: Value; count: number; first: string; last: string; versions?: BucketCount[] }
interface Point { time: string; count: number; min: Value; max: Value; mean: Value }
interface Facet { distinct: number; values: ValueStats[]; crowded?: boolean; points?: Point[]; non_numeric?: { distinct: number; values: ValueStats[] } }
interface PositionCluster { lat: number; lon: number; radius: number; source: string; count: number; first: string; last: string; place?: string }
interface Overview extends Match {
  events: number; first: string; last: string; step: string; edges: string[]; activity: BucketCount[];
  dimensions: Record<string, Facet>; more_dimensions?: boolean; partial?: boolean; spots: PositionCluster[]; labels?: string[];
  weekly_activity: number[][]; traits?: Record<string, Value>;
}
interface Profile { dimensions: Record<string, { latest: Value[] }> }
interface Visit { start: string; end: string; lat: number; lon: number; accuracy: number; place?: string; events: number }
interface Visits { visits: Visit[]; next?: string }
interface StoredEvent {
  position?: { lat: number; lon: number; accuracy?: number; source: string };
  place?: string;
  wifi?: { bssid: string; ssid?: string; rssi?: number; connected?: boolean }[];
  cell?: { radio: string; mcc: number; mnc: number; area: number; cell: number; rssi?: number }[];
  [field: string]: unknown;
}
interface Timeline { events: StoredEvent[]; next?: string }

interface ValueCount { value: Value; count: number }
interface TopValues { values: ValueCount[]; more?: boolean }
interface Segment {
  count: number; breakdown?: ValueCount[]; members?: string[]; warnings?: string[]; diagnostic?: Diagnostic;
  windows?: { asked: [string, string]; from?: string; to?: string }[];
}
interface TrendDay { day: string; active: number; new: number; returned: number[] }
interface Trend { days: TrendDay[]; min_count?: number }
interface Trait { name: string; kind: string; count: number; values?: ValueCount[] }
interface LiveStatus { where: string; refresh: string; notify?: string; refreshed?: string; error?: string }
interface LabelChanges { changes: { entity: string; change: "entered" | "left"; time: string }[]; next?: string }
interface Label { name: string; count: number; live?: LiveStatus }
interface Labels { labels: Label[]; etags?: Record<string, string> }
interface SavedLabel extends Label { unknown: number; ignored?: number; column?: string }

interface Aggregate { columns: string[]; rows: (Value | null)[][]; next?: string; warnings?: string[] }
interface FunnelStep { count: number; median_seconds?: number; pending?: number }
interface Funnel { steps: FunnelStep[]; breakdown?: { value: Value | null; steps: FunnelStep[] }[]; warnings?: string[] }
interface Run { id: string; state: "running" | "done" | "failed" | "cancelled"; at: string; shards: number; shards_done: number; error?: string }

type Geometry = { type: "Polygon"; coordinates: number[][][] } | { type: "MultiPolygon"; coordinates: number[][][][] };
interface Geofence { name: string; etag: string; bbox: number[] }
interface GeofenceFeature { properties: Geofence; geometry: Geometry }
interface Geofences { geofences: Geofence[] }

interface Counts { received: number; stored: number; rejected: number; erased: number }
interface Latency { count: number; p50_seconds: number; p99_seconds: number }
interface Status {
  uptime_seconds: number; events: Counts; per_second: Counts; visibility: Latency;
  rejected_by_reason: Record<string, number>; located_by_source: Record<string, number>; located_share: number;
  lateness: { up_to_seconds?: number; events: number }[];
  consumer_lag: { topic: string; partition: string; records: number; unknown?: boolean }[];
  store_latency: Record<string, Latency>; library_stations: number; backlog_batches: number;
  maintenance: { pass: number; running: boolean; began: string; ended: string; report: Record<string, number | boolean> };
  store_error?: string; library_error?: string;
}
interface Rejects { rejects: { time: string; source: string; line: number; reason: string; record: string }[]; next?: string }

interface Definition {
  expr: string; description?: string; entity?: string; notify?: string; message?: string; cooldown?: string;
  params?: Record<string, { type: string; default?: unknown }>;
}
interface Rule extends Definition { name: string; version: number; published: string; replaces?: number; warnings?: string[] }
interface RuleRecord extends Rule { history: Rule[] }
interface RuleResult { result: unknown; at: string; explain?: { call: string; value: unknown }[]; message?: string; warnings?: string[] }
interface Alert { rule: string; version: number; entity: string; time: string; message?: string; destination: string; delivered?: string; attempts: number; error?: string }
interface Alerts { alerts: Alert[]; next?: string; warnings?: string[] }
