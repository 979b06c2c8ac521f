"""ClickHouse baseline for the telemetry scenario of dev/bench: prints one JSON object.

    pip install chdb
    python telemetry_clickhouse.py [READINGS]

One station reports a smooth level, with a little noise, each millisecond. The readings are ingested from the same
JSON Lines, with every part fsynced, merged, and rolled up by minute. There are two schemas:
a plain table, and one that also keeps each minute's summary as it inserts, which is the closest
equivalent to the summaries in spoor's compacted blocks. ClickHouse is given two advantages: it does not
deduplicate readings, and it runs in this process, so its queries cross no socket.
"""

import json
import math
import resource
import statistics
import sys
import tempfile
import time
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

from chdb.session import Session

MIDNIGHT_MS = 1772323200000
DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
SUMMARY = "count(), min(level), max(level), sum(level)"
# Levels have three decimals, so a scaled integer holds them exactly, and compresses far better than a float.
TABLE = """CREATE TABLE readings (
    station LowCardinality(String), time DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD(1)),
    level Decimal32(3) CODEC(Delta, ZSTD(1)){projection}
) ENGINE = MergeTree ORDER BY (station, time) SETTINGS """
PROJECTION = f", PROJECTION minutes (SELECT station, toStartOfMinute(time), {SUMMARY} GROUP BY station, toStartOfMinute(time))"
INSERT = """INSERT INTO readings SELECT station, fromUnixTimestamp64Milli(time, 'UTC'), level
    FROM file('{path}', JSONEachRow, 'station String, time Int64, level Decimal32(3)')"""
ROLL_UP = f"SELECT toStartOfMinute(time) AS minute, {SUMMARY} FROM readings WHERE station = 'hot' GROUP BY minute ORDER BY minute"
LATEST = "SELECT time, level FROM readings WHERE station = 'hot' ORDER BY time DESC LIMIT 50"


@dataclass
class Measurements:
    ingest_per_second: float
    ingest_cpu_seconds: float
    bytes_per_reading: float
    roll_up_median_ms: float
    latest_page_median_ms: float


def write_readings(path: Path, readings: int) -> None:
    """Writes the same data as writeReadings in data.go."""
    with path.open("w") as out:
        for i in range(readings):
            noise = zlib.crc32(str(i).encode()) % 251 % 8
            level = (round(2000 + 1000 * math.sin(i / 5000)) + noise) / 1000
            out.write(f'{{"station":"hot","time":{MIDNIGHT_MS + i},"level":{level:g}}}\n')


def get_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def query_rows(session: Session, sql: str) -> list[list[str]]:
    return [line.split("\t") for line in session.query(sql, "TSV").bytes().decode().splitlines()]


def measure_median_ms(session: Session, sql: str) -> float:
    durations: list[float] = []
    for _ in range(11):
        start_time = time.perf_counter()
        session.query(sql, "JSONCompact")
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def measure_schema(session: Session, path: Path, readings: int, projection: str) -> Measurements:
    session.query(TABLE.format(projection=projection) + DURABLE)
    start_time, cpu_before = time.perf_counter(), get_cpu_seconds()
    session.query(INSERT.format(path=path))
    wall, cpu = time.perf_counter() - start_time, get_cpu_seconds() - cpu_before
    session.query("OPTIMIZE TABLE readings FINAL")
    row_count = sum(int(minute[1]) for minute in query_rows(session, ROLL_UP))
    if row_count != readings:
        raise SystemExit(f"the roll-up counts {row_count} readings, expected {readings}")
    stored_bytes = int(query_rows(session, "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = 'readings'")[0][0])
    measurements = Measurements(readings / wall, cpu, stored_bytes / readings, measure_median_ms(session, ROLL_UP), measure_median_ms(session, LATEST))
    session.query("DROP TABLE readings SYNC")
    return measurements


def main() -> None:
    readings = int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory, "readings.jsonl")
        write_readings(path, readings)
        with Session(str(Path(temp_directory, "clickhouse"))) as session:
            session.query("SET log_queries = 0, use_query_cache = 0, use_query_condition_cache = 0, async_insert = 0")
            session.query("CREATE DATABASE bench")
            session.query("USE bench")
            plain, summarised = (asdict(measure_schema(session, path, readings, p)) for p in ("", PROJECTION))
    print(json.dumps({"readings": readings, "plain": plain, "with_minute_summaries": summarised}))


if __name__ == "__main__":
    main()
