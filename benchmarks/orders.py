"""What a classifier learns from the first rows of each of the review page's orders.

python -m benchmarks.orders TILES.jsonl OBJECTS.jsonl [--cache FOLDER]

The page has a random three fifths of a set. Accuracy is measured on the other two fifths. Where learning is
refused, the answers stay zero-shot's.
"""

import argparse
import json
import random
import statistics
from pathlib import Path

from benchmarks import labelled, learning
from sparkvlm.review.entries import Entry
from sparkvlm.review.ordering import ORDERS, ordered


def accuracy(task, rows, order, count, seed):
    rows = random.Random(seed).sample(rows, len(rows))
    seen, fresh = rows[: len(rows) * 3 // 5], rows[len(rows) * 3 // 5 :]
    cells = (
        {"answer": row.result.text, "confidence": row.result.confidence, "scores": row.result.scores} for row in seen
    )
    listed = [
        seen[at] for at in ordered([Entry.of({"id": f"{seed} {at}", **row}) for at, row in enumerate(cells)], order)
    ]
    return learning.accuracy(fresh) + learning.gain(fresh, task, listed[:count], listed[count:]) / 100


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs=2)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cache", help="A folder that keeps the vectors for the next run")
    given = parser.parse_args()
    tiles, objects = map(labelled.read, given.sets)
    members = json.loads(Path(__file__).with_name("object_groups.json").read_text())
    group_of = {name: group for group, names in members.items() for name in names}
    groups = [{"path": item["path"], "label": group_of[item["label"]]} for item in objects]
    for title, items in ("Tiles", tiles), ("Groups", groups):
        task = learning.task_of(items)
        rows = learning.embedded(learning.DEFAULT_EMBEDDER, items, task, given.cache)
        print(f"{title}: zero-shot {learning.accuracy(rows):.1%}")
        for count in 20, 50:
            for order in ORDERS:
                found = [accuracy(task, rows, order, count, seed) for seed in range(given.seeds)]
                error = statistics.stdev(found) / len(found) ** 0.5
                print(f"  {count} labels, {order}: {statistics.mean(found):.1%} ± {error:.1%}", flush=True)
