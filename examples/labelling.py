"""Labels 10,000 reviews through a service that costs money, fails, and has a rate limit.

Start `python flaky_service.py`, and then this, which needs httpx. Kill it when you like, and run
it again: the service's bill shows that only the calls in flight were made twice.
"""

import csv
import functools
import math
import sys

import httpx

import dots

SERVICE = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8123"
ROWS = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000


@functools.cache
def client() -> httpx.AsyncClient:
    """Each slot makes one, and closes it at the end."""
    return httpx.AsyncClient(base_url=SERVICE)


@dots.fork(
    concurrency=20,
    rate="280/s",
    retries=8,
    retry_on=(httpx.HTTPError, TimeoutError),
    retry_delay=0.1,
    timeout=30,
    max_age=math.inf,
)
async def label(text: str) -> str:
    response = await client().get("/label", params={"text": text})
    return response.raise_for_status().json()


reviews = [f"Order {n} was {'late' if n % 3 else 'good'}" for n in range(ROWS)]
with open("labels.csv", "w", newline="") as file:
    csv.writer(file).writerows(zip(label.map(reviews, progress=True), reviews, strict=True))
print(httpx.get(f"{SERVICE}/bill").text)
