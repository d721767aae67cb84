"""Draws accuracy against cost, from the stored answers and speed.py's `defaults` suite. Needs matplotlib.

python benchmarks/chart.py LABELS.jsonl benchmarks/results.jsonl docs/accuracy-cost.svg
"""

import json
import sys
from pathlib import Path

import accuracy
import labelled
import matplotlib.pyplot as plt

# Each point's entry in the speed run, its stored answers, its label, and where that stands.
POINTS = [
    ("sparkvlm", "256M-Instruct_int8_auto", "256M", (-34, -3)),
    ("sparkvlm fp32", "256M-Instruct_fp32_auto", "256M, fp32", (8, -3)),
    ("sparkvlm 500M", "500M-Instruct_int8_auto", "500M", (8, -3)),
    ("sparkvlm int8, reference", "256M-Instruct_int8_reference", "256M, with the\npublisher's tiling", (-82, -3)),
]
PEERS = ["transformers", "optimum-intel", "llama.cpp"]


def main(labels, speed, output):
    items = labelled.read(labels)
    runs = [run for run in map(json.loads, Path(speed).read_text().splitlines()) if run["suite"] == "defaults"]

    def seconds(name):
        return min(1 / run["rows_per_second"] for run in runs if run["name"] == name)

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparkvlm", "font.size": 9})
    _, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for entry, answers, label, offset in POINTS:
        stored = accuracy.stored(accuracy.ANSWERS / f"{Path(labels).stem}_SmolVLM-{answers}.jsonl")
        found = accuracy.summary(items, stored)
        share = found["right"] / found["rows"]
        margin = 196 * (share * (1 - share) / found["rows"]) ** 0.5
        axes.errorbar(seconds(entry), 100 * share, margin, fmt="o", capsize=3, color="tab:blue")
        axes.annotate(label, (seconds(entry), 100 * share), offset, textcoords="offset points")
    fastest, *_, slowest = sorted(map(seconds, PEERS))  # timed, but not graded
    axes.axvspan(fastest, slowest, color="lightgrey")
    axes.annotate("\n".join(["Peers, 256M:", *PEERS]), (slowest * 1.05, 70), color="dimgrey")
    axes.set(xscale="log", xlim=(0.6, 70), ylim=(60, 90))
    axes.set(xlabel="Seconds a photo, on two cores", ylabel="Right, % (95% interval)")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(output, metadata={"Date": None} if output.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
