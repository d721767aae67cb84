"""Cascades on the labelled sets. The second model is a mock that knows the labels.

python -m benchmarks.cascades OBJECTS.jsonl RECEIPTS.jsonl [--works objects,alive,receipts]

Each work is fitted and run once through Spark, and then fitted again on many random splits of the same answers.
"""

import argparse
import json
import random
import statistics
import sys
from pathlib import Path

import huggingface_hub
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.annotator import Cascade, CLIPForZeroShotClassification, EndpointTransformer, SmolVLMTransformer
from sparkvlm.backends.cascade.backend import least_confidence
from sparkvlm.base import ImageAssembler
from sparkvlm.questions.question import questions_in
from sparkvlm.review import fitting
from tests.mock_server import MODEL, chat_server, recognising

sys.path.append(str(Path(__file__).parent))
import labelled
import typed

SPLITS = 200
# Of ImageNet's classes: the animals, and then the people, flowers and fungi.
ALIVE = {*range(398), *range(981, 987), *range(991, 998)}


def objects(items):
    choices = sorted({name for item in items for name in item["choices"]})
    asked = {"prompt": labelled.OBJECT_QUESTION, "choices": choices}
    return CLIPForZeroShotClassification.pretrained(), asked, [{"answer": item["label"]} for item in items], 0.9, 100


def alive(items):
    config = json.loads(Path(huggingface_hub.hf_hub_download("google/vit-base-patch16-224", "config.json")).read_text())
    names = {name.lower() for at in ALIVE for name in config["id2label"][str(at)].split(", ")}
    answers = [{"answer": "yes" if item["label"].lower() in names else "no"} for item in items]
    first = CLIPForZeroShotClassification.pretrained()
    first.setCandidateLabels({"yes": "a living thing", "no": "an inanimate object"})
    return first, {"prompt": "Is it alive?", "choices": ["yes", "no"]}, answers, 0.9, 120


def receipts(items):
    answers = [
        {"total": f"{labelled.amount(item['total']):.2f}", "date": typed.label_date(item["date"])} for item in items
    ]
    asked = {"prompt": typed.RECEIPT_PROMPT, "outputSchema": typed.RECEIPT_SCHEMA, "dateOrder": "dmy"}
    return SmolVLMTransformer.pretrained(), asked, answers, 0.7, 20


def on_spark(cascade, table, answers, size):
    fresh = random.Random(0).sample(range(len(answers)), len(answers) - size)
    model = cascade.fit(table.where(~F.col("id").isin(fresh)))
    rows = model.transform(table.where(F.col("id").isin(fresh))).drop("image", "content").collect()

    def agrees(row):
        said = row.out_parsed.asDict() if "out_parsed" in row else {"answer": row.out[0].result}
        return {name: str(value) for name, value in said.items()} == answers[row.id]

    print(model.summary)
    sent = sum(row.out_answered_by == "second" for row in rows)
    print(f"Of {len(rows)} fresh rows, {sent} went up, and {sum(map(agrees, rows))} agree.")


def over_splits(cascade, rows, size, heads):
    """Without `heads`, the fit is told that rows bring their own choices, which leaves zero-shot alone."""
    found, questions = [], questions_in(cascade.first_task)
    for seed in range(SPLITS):
        order = random.Random(seed).sample(rows, len(rows))
        routing = fitting.fit(cascade, not heads, size, lambda order=order: order[:size]).routing
        pairs = [(routing.applied([row[0].payload], questions), row[0]) for row in order[size:]]
        kept = [pair for pair in pairs if routing.cutoff is not None and least_confidence(pair[0]) >= routing.cutoff]
        wrong = sum(not fitting._agrees(first[0], second) for first, second in kept)
        found.append((1 - len(kept) / len(pairs), 1 - wrong / len(pairs), bool(routing.heads)))
    sent, agreement, used = zip(*found, strict=True)
    print(
        f"{SPLITS} splits, {'with' if heads else 'without'} heads: sent up {statistics.mean(sent):.1%} "
        f"(at most {max(sent):.1%}), agreement {statistics.mean(agreement):.1%}, below the target in "
        f"{sum(value < cascade.agreement.target_agreement - 1e-9 for value in agreement)}, a head in {sum(used)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects")
    parser.add_argument("receipts")
    parser.add_argument("--works", default="objects,alive,receipts")
    args, spark = parser.parse_args(), sparkvlm.start(params={"spark.ui.showConsoleProgress": "false"})
    for work in args.works.split(","):
        items = labelled.read(args.receipts if work == "receipts" else args.objects)
        files = [Path(item["path"]).read_bytes() for item in items]
        table = spark.createDataFrame(list(enumerate(files)), "id int, content binary")
        table = ImageAssembler(inputCol="content", outputCol="image").transform(table)
        (first, asked, answers, target, size), which = globals()[work](items), recognising(files)
        print(f"== {work}: target {target}, fitted on {size} of {len(items)}")
        with chat_server(lambda seen, answers=answers, which=which: answers[which(seen)]) as mock:
            second = EndpointTransformer(url=mock.url, model=MODEL, inputCols="image", **asked)
            cascade = Cascade(first=first, second=second, outputCol="out", targetAgreement=target)
            on_spark(cascade, table, answers, size)
            model = cascade._unfitted(table)
            rows = model._answered(table)
        right = sum(fitting._agrees(row[0].payload, row[0]) for row in rows)
        print(f"The first model alone agrees on {right}.")
        for heads in [True, False][: 1 + model._backend().has_vectors]:
            over_splits(model._backend(), rows, size, heads)


if __name__ == "__main__":
    main()
