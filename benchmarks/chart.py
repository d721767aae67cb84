"""Draws accuracy against cost, from the stored answers and speed.py's `defaults` suite. Needs matplotlib.

python benchmarks/chart.py LABELS.jsonl SPEED.jsonl docs/accuracy-cost.svg
"""

import json
import sys
from pathlib import Path

import accuracy
import labelled
import matplotlib.pyplot as plt

# Each point's label, its entry in the speed run, and its stored answers.
POINTS = [
    ("256M, our defaults", "sparkvlm", "SmolVLM-256M-Instruct_int8_auto"),
    ("500M, our defaults", "sparkvlm 500M", "SmolVLM-500M-Instruct_int8_auto"),
    ("256M, publisher's tiling", "sparkvlm int8, reference", "SmolVLM-256M-Instruct_int8_reference"),
]


def main(labels, speed, output):
    items = labelled.read(labels)
    runs = [json.loads(line) for line in Path(speed).read_text().splitlines()]
    rates = {run["name"]: run["rows_per_second"] for run in runs if run["suite"] == "defaults"}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparkvlm"})
    _, axes = plt.subplots(figsize=(6.5, 3.4), layout="constrained")
    for label, entry, answers in POINTS:
        found = accuracy.summary(items, accuracy.stored(accuracy.ANSWERS / f"{Path(labels).stem}_{answers}.jsonl"))
        share, seconds = found["right"] / found["rows"], 1 / rates[entry]
        margin = 196 * (share * (1 - share) / found["rows"]) ** 0.5
        axes.errorbar(seconds, 100 * share, margin, fmt="o", capsize=3)
        axes.annotate(f"{label}\n{found['rows']} photos", (seconds, 100 * share), (8, -10), textcoords="offset points")
    axes.set(xscale="log", xlim=(0.7, 60), xlabel="Seconds a row, on two cores", ylabel="Right, % (95% interval)")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(output, metadata={"Date": None} if output.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
