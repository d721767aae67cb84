"""What a classifier learns from a few labels: on tiles, where zero-shot is useless, and on objects, where it is good.

python -m benchmarks.learning TILES.jsonl OBJECTS.jsonl [--works tiles,objects,groups,tags] [--cache FOLDER]

Each set is embedded once. Every figure then comes from the function that `sparkvlm learn` and `ImageClassifier` call.
object_groups.json sorts the objects' ImageNet classes into eleven broad groups, and is model-labelled.
"""

import argparse
import hashlib
import json
import random
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import labelled
from sparkvlm import Model, Request, Result
from sparkvlm.backends.classifier.descriptor import untrained
from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.backends.classifier.learnt import EmbedderRef
from sparkvlm.core.options import Loading
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.review import classifying
from sparkvlm.tasks.questions import Classify

DINOV2 = "facebook/dinov2-small"
SIZES = (10, 30, 50)


@dataclass(frozen=True)
class Row:
    result: Result  # the embedder's
    label: str
    part: str | None
    choices: list  # that it may get

    def before(self):
        """Zero-shot's answer, and its confidence."""
        if self.result.value is not None:
            return self.result.value, self.result.confidence
        scores = {name: self.result.scores[name] for name in self.choices}
        return [max(scores, key=scores.get)], max(scores.values()) / sum(scores.values())

    def after(self, learnt):
        result = learnt.head.result(self.result, self.choices)
        return [result.text] if result.value is None else result.value, result.confidence


def embedded(model, items, task, cache=None):
    key = hashlib.sha256(json.dumps([model, items, task.choices, task.multi_label]).encode()).hexdigest()[:16]
    if (file := cache and Path(cache) / f"{key}.json") and file.exists():
        results = [Result(**fields) for fields in json.loads(file.read_text())]
    else:
        requests, asked = [Request(None, [item["path"]]) for item in items], {"multi_label": task.multi_label}
        results = list(Model(untrained(model, Loading())).generate(requests, choices=task.choices, **asked))
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(list(map(vars, results))))
    return [
        Row(found, item["label"], item.get("part"), task.choices) for found, item in zip(results, items, strict=True)
    ]


def learnt_from(task, rows, others=()):
    examples = [("", row.result, [row.label]) for row in rows]
    unlabelled = [row.result for row in others]
    return classifying.learn(EmbedderRef("", "", ""), task, classifying.Teaching(), examples, unlabelled)


def accuracy(rows, learnt=None):
    return statistics.mean((row.after(learnt) if learnt else row.before())[0] == [row.label] for row in rows)


def gain(rows, task, chosen, others):
    """The points that learning gains on the rows. Where it is refused, the answers stay zero-shot's."""
    try:
        return 100 * (accuracy(rows, learnt_from(task, chosen, others)) - accuracy(rows))
    except ValueError as error:
        if "seem to be corrections" not in str(error):
            raise
        return 0


def task_of(items, **more):
    return Classify(choices=sorted({name for item in items for name in item.get("choices", [item["label"]])}), **more)


def on_tiles(task, rows, each, seeds):
    """Yield what is learnt from that many rows of each class of the part `learn`. Its other rows are unlabelled."""
    part = [row for row in rows if row.part == "learn"]
    for seed in range(seeds):
        order = random.Random(seed).sample(part, len(part))
        classes = [[row for row in order if row.label == name] for name in task.choices]
        chosen, others = ([row for some in classes for row in some[cut]] for cut in (slice(each), slice(each, None)))
        yield learnt_from(task, chosen, others)


def picked(rows, how, count, seed):
    """The rows to label, from a random three fifths of the set; the rest of those; and the other two fifths."""
    draw = random.Random(seed)
    order = draw.sample(rows, len(rows))
    seen, fresh = order[: len(rows) * 3 // 5], order[len(rows) * 3 // 5 :]
    classes = draw.sample(sorted({row.label for row in rows}), 3)
    chosen = {
        "random": lambda: seen,
        "least confident": lambda: sorted(seen, key=lambda row: row.before()[1]),
        "of three classes": lambda: [row for row in seen if row.label in classes],
        "wrong only": lambda: [row for row in seen if row.before()[0] != [row.label]],
    }[how]()[:count]
    return chosen, [row for row in seen if not any(row is other for other in chosen)], fresh


def on_other_rows(task, rows, how, count, seeds):
    """Yield the points gained on all other rows, which are the unlabelled ones, as when a job is run again."""
    splits = [picked(rows, how, count, seed) for seed in range(seeds)]
    if how == "least confident":  # also those of the whole set
        order = sorted(rows, key=lambda row: row.before()[1])
        splits.append((order[:count], order[count:], []))
    for chosen, rest, fresh in splits:
        yield gain(rest + fresh, task, chosen, rest + fresh)


def on_fresh_rows(task, rows, how, count, seeds):
    """Yield the points gained on rows that learning never saw."""
    for chosen, rest, fresh in (picked(rows, how, count, seed) for seed in range(seeds)):
        yield gain(fresh, task, chosen, rest)


def print_gains(title, task, rows, ways, seeds, measures=(on_other_rows, on_fresh_rows)):
    print(f"{title}: zero-shot {accuracy(rows):.1%}. Points gained from {SIZES} labels, as mean (worst):")
    for measure in measures:
        for how in ways:
            gains = [list(measure(task, rows, how, count, seeds)) for count in SIZES]
            cells = (f"{statistics.mean(some):+.1f} ({min(some):+.1f})" for some in gains)
            print(f"  {measure.__name__}, {how}:", *cells, flush=True)


def tiles(tiles, objects, seeds, cache):
    task = task_of(tiles)
    for model in DEFAULT_EMBEDDER, DINOV2:
        rows = embedded(model, tiles, task, cache)
        report = [row for row in rows if row.part == "report"]
        print(f"Tiles, {model}: zero-shot {f'{accuracy(report):.1%}' if model != DINOV2 else 'none'}")
        for each in 4, 16, 26:
            fits = list(on_tiles(task, rows, each, seeds))
            found = [accuracy(report, learnt) for learnt in fits]
            answers = [(*row.after(learnt), row.label) for learnt in fits for row in report]
            estimate = statistics.mean(fit.summary.after.right / fit.summary.after.rows for fit in fits)
            sure = [answer == [label] for answer, confidence, label in answers if confidence >= 0.9]
            print(
                f"  {each} a class: {statistics.mean(found):.1%} ({min(found):.1%} to {max(found):.1%}); "
                f"its own estimate {estimate:.1%}; "
                f"mean confidence {statistics.mean(item[1] for item in answers):.1%}; {sum(sure)} of {len(sure)} right "
                f"above 0.9; none of these {statistics.mean(item[0] == [NONE_OF_THESE] for item in answers):.1%}"
            )
        foreign = [replace(row, label=NONE_OF_THESE) for row in embedded(model, objects, task, cache)]
        print(f"  Objects that are none of these: {accuracy(foreign, fits[0]):.1%}", flush=True)


def objects(tiles, objects, seeds, cache):
    task, ways = task_of(objects), ("random", "least confident")
    rows = embedded(DEFAULT_EMBEDDER, objects, task, cache)
    print_gains(f"Objects among {len(task.choices)} choices", task, rows, ways, seeds, [on_other_rows])
    own = [replace(row, choices=item["choices"]) for row, item in zip(rows, objects, strict=True)]
    print_gains("Objects among their own four choices", task, own, ways, seeds, [on_other_rows])


def groups(tiles, objects, seeds, cache, multi_label=False):
    members = json.loads(Path(__file__).with_name("object_groups.json").read_text())
    group_of = {name: group for group, names in members.items() for name in names}
    items = [{"path": item["path"], "label": group_of[item["label"]]} for item in objects]
    task, ways = (
        task_of(items, multi_label=multi_label),
        ("random", "least confident", "of three classes", "wrong only"),
    )
    rows = embedded(DEFAULT_EMBEDDER, items, task, cache)
    print_gains("Groups" + " as tags" * multi_label, task, rows, ways, seeds)
    for model in () if multi_label else (DEFAULT_EMBEDDER, DINOV2):
        rows = embedded(model, items, task, cache)
        splits = (picked(rows, "random", 120, seed) for seed in range(seeds))
        found = [accuracy(fresh, learnt_from(task, chosen)) for chosen, _, fresh in splits]
        print(f"  {model}, from 120 rows: {statistics.mean(found):.1%}")


def tags(*arguments):
    groups(*arguments, multi_label=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs=2)
    parser.add_argument("--works", default="tiles,objects,groups,tags")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", help="A folder that keeps the vectors for the next run")
    given = parser.parse_args()
    for work in given.works.split(","):
        {"tiles": tiles, "objects": objects, "groups": groups, "tags": tags}[work](
            *map(labelled.read, given.sets), given.seeds, given.cache
        )
