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


def work(requests: list[tuple[int, str]]) -> None:
    kept: list[Any] = [None] * KEPT
    for slot, text in requests:
        document = json.loads(text)
        document["total"] = sum(item["price"] for item in document["items"])
        kept[slot] = (document, json.dumps(document))


def main() -> None:
    rng = random.Random(1)
    orders = [order(rng) for _ in range(500)]
    requests = [(rng.randrange(KEPT), rng.choice(orders)) for _ in range(int(sys.argv[1]))]
    if "--prewarm" in sys.argv:
        work(requests[:KEPT])
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    start = time.perf_counter_ns()
    work(requests)
    ns = (time.perf_counter_ns() - start) / len(requests)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    print(json.dumps({"ns": ns, "operations": len(requests), "faults": faults}))


if __name__ == "__main__":
    main()
