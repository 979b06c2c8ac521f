"""Runs the queries of main.go in ClickHouse (chdb). Usage: clickhouse.py DATABASE_DIRECTORY TRAITS_CSV

The first run loads the file into a table ordered by device, as a table of profiles is.
"""

import json
import sys
import time

from chdb import session

QUERY_COUNT = 50
COLUMNS = """device String, tier LowCardinality(String), age_band LowCardinality(String),
    churn_score Float64, phone_price Decimal(9, 2), tenure_days UInt16"""


def main(database_directory: str, csv_path: str) -> None:
    database = session.Session(database_directory)
    database.query("CREATE DATABASE IF NOT EXISTS bench")
    if str(database.query("EXISTS TABLE bench.traits")).strip() == "0":
        database.query(f"CREATE TABLE bench.traits ({COLUMNS}) ENGINE = MergeTree ORDER BY device")
        database.query(f"INSERT INTO bench.traits FROM INFILE '{csv_path}' FORMAT CSVWithNames")
        database.query("OPTIMIZE TABLE bench.traits FINAL")
    counts, latencies = [], []
    for i in range(QUERY_COUNT):
        condition = f"tier = 'gold' AND churn_score >= 0.{100_003 + 9973 * i} AND churn_score < 0.{400_001 + 9973 * i}"
        start = time.perf_counter()
        counts.append(int(str(database.query(f"SELECT count() FROM bench.traits WHERE {condition}"))))
        latencies.append(round((time.perf_counter() - start) * 1000, 3))
    ordered = sorted(latencies)
    print(json.dumps({
        "first_count": counts[0], "cold_ms": latencies[0], "p50_ms": ordered[QUERY_COUNT // 2], "p90_ms": ordered[QUERY_COUNT * 9 // 10],
        "version": str(database.query("SELECT version()", "TSV")).strip(),
    }))


if __name__ == "__main__":
    main(*sys.argv[1:])
