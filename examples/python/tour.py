#!/usr/bin/env python3
"""Store a few events in spoor and query them, with only the standard library.

Start `spoor serve`, then run this. SPOOR_URL and SPOOR_API_KEY override the server URL and API key.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

Object = dict[str, Any]
MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Spoor:
    url: str
    key: str = field(repr=False)

    def send_request(self, method: str, path: str, body: object = None) -> Object:
        """Send a request, and retry on status 429 or 503. The server deduplicates resent events."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Content-Type": "application/json"}, method=method)
        if self.key:
            request.add_unredirected_header("Authorization", f"Bearer {self.key}")
        attempt = 1
        while True:
            try:
                with urlopen(request, timeout=30) as response:
                    result: Object = json.load(response)
                    return result
            except HTTPError as error:
                if error.code not in (429, 503) or attempt == MAX_ATTEMPTS:
                    raise RuntimeError(f"{error.code}: {error.read().decode()}") from None
                time.sleep(int(error.headers.get("Retry-After", "1")))
                attempt += 1

    def iter_timeline(self, device: str, page_size: int = 1000) -> Iterator[Object]:
        """Yield a device's events, oldest first, across all pages."""
        query = {"order": "asc", "limit": page_size}
        while True:
            page = self.send_request("GET", f"/v1/entities/device/{quote(device, safe='')}/timeline?{urlencode(query)}")
            yield from page["events"]
            if "next" not in page:
                return
            query["cursor"] = page["next"]


def main() -> None:
    spoor = Spoor(os.environ.get("SPOOR_URL", "http://127.0.0.1:8080"), os.environ.get("SPOOR_API_KEY", ""))

    events = [
        {"device": "example-1", "time": "2026-03-01T08:00:00Z", "event": "open", "app": "example"},
        {"device": "example-1", "time": "2026-03-01T08:05:00Z", "event": "purchase", "app": "example", "amount": 12.5},
        {"device": "example-2", "time": "2026-03-01T09:00:00Z", "event": "open", "app": "example"},
    ]
    ingest_response = spoor.send_request("POST", "/v1/events", events)
    print("accepted:", ingest_response["accepted"], "rejected:", ingest_response["rejected"])

    profile = spoor.send_request("GET", "/v1/entities/device/example-1?dimensions=event")
    print("latest event:", profile["dimensions"]["event"]["latest"][0])
    print("timeline:", ", ".join(event["event"] for event in spoor.iter_timeline("example-1", page_size=1)))

    where = 'seen("app", "example") && !seen("event", "purchase")'
    print("yet to buy:", spoor.send_request("POST", "/v1/segments/query", {"where": where, "members": 10})["members"])


if __name__ == "__main__":
    main()
