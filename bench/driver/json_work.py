"""A service's JSON work: parse an order, change it, write it out, and keep it for a while."""

import json
import random
import resource
import sys
import time
from typing import Any

KEPT = 4000


def order(rng: random.Random) -> str:
    items = [
        {
            "sku": f"{rng.getrandbits(48):x}",
            "note": "x" * rng.randrange(200),
            "price": rng.randrange(100_000),
            "tags": [f"tag{rng.randrange(1000)}" for _ in range(rng.randrange(6))],
        }
        for _ in range(rng.randrange(1, 16))
    ]
    return json.dumps({"id": rng.getrandbits(60), "items": items})


def work(requests: list[tuple[int, str]], kept: list[Any]) -> None:
    for slot, text in requests:
        document = json.loads(text)
        document["total"] = sum(item["price"] for item in document["items"])
        kept[slot] = (document, json.dumps(document))


def faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def main() -> None:
    """Does COUNT requests in each of TURNS turns, and waits for a line before each."""
    count, turns = map(int, sys.argv[1:3])
    rng = random.Random(1)
    orders = [order(rng) for _ in range(500)]
    requests = [(rng.randrange(KEPT), rng.choice(orders)) for _ in range(count * turns)]
    if "--prewarm" in sys.argv:
        work(requests[:KEPT], [None] * KEPT)
    kept: list[Any] = [None] * KEPT
    print("{}", flush=True)
    ns, before = 0, faults()
    for done, _ in zip(range(count, len(requests) + 1, count), sys.stdin, strict=False):
        start = time.perf_counter_ns()
        work(requests[done - count : done], kept)
        ns += time.perf_counter_ns() - start
        sample = {"ns": ns / done, "operations": done, "faults": faults() - before}
        print(json.dumps(sample), flush=True)


if __name__ == "__main__":
    main()
