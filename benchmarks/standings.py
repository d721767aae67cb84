"""Compares the runs of speed.py: each entry's median, against the best peer's and against the processor's limit.

python benchmarks/standings.py RUNS.jsonl
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def by(key, runs):
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def medians(runs):
    named = by(lambda run: run["name"], runs)
    return {name: statistics.median(run["rows_per_second"] for run in same) for name, same in named.items()}


def tool_of(name):
    return name.replace(",", " ").split()[0]


def is_fp32(name):
    return "fp32" in name.split(", ")


def rounding(name):
    """Higher for a kind of entry that may lose more accuracy."""
    return 0 if is_fp32(name) else 1 + ("calibrated" in name)


def leaders(runs):
    """Our own entries, each peer's best, and the best of the peers in fp32 and without calibration."""
    rates = medians(runs)
    theirs = [name for name in rates if tool_of(name) != "sparkvlm"]
    groups = [*by(tool_of, theirs).values(), *([name for name in theirs if rounding(name) <= most] for most in (0, 1))]
    return set(rates) - set(theirs) | {max(names, key=rates.get) for names in groups if names}


def worth_repeating(runs):
    """The leaders, less the peers that are far behind another of their kind."""
    rates = medians(runs)

    def is_near(name):
        rivals = (other for other in rates if tool_of(other) != "sparkvlm" and rounding(other) <= rounding(name))
        return tool_of(name) == "sparkvlm" or rates[name] > 0.85 * max(map(rates.get, rivals))

    return set(filter(is_near, leaders(runs)))


def least_seconds(operations, rates, exact):
    """For a row, with linear layers in int8, and attention in bf16 where the processor has it."""
    if exact:
        return sum(operations.values()) / rates["fp32"]
    return operations["linear"] / rates["int8"] + operations["attention"] / rates.get("bf16", rates["fp32"])


def table(runs):
    rates, shown = medians(runs), leaders(runs)
    best = max((rate for name, rate in rates.items() if tool_of(name) != "sparkvlm"), default=None)
    machine = {kind: max(run["rates"][kind] for run in runs) for kind in runs[0]["rates"]}
    yield f"{runs[0]['suite']} on {runs[0]['processor']}; billions of operations a second: {machine}\n"
    yield "| | Seconds a row | Least and most | Runs | Against the best peer | Share of the limit | Peak memory |"
    yield "|---" * 7 + "|"
    for name, same in sorted(by(lambda run: run["name"], runs).items(), key=lambda pair: rates[pair[0]]):
        if name in shown:
            seconds, operations = [1 / run["rows_per_second"] for run in same], same[0]["operations"]
            share = operations and f"{least_seconds(operations, machine, is_fp32(name)) * rates[name]:.0%}"
            cells = [name, f"{1 / rates[name]:.3g}", f"{min(seconds):.3g} to {max(seconds):.3g}", len(same)]
            cells += [best and f"{rates[name] / best:.2f}", share, f"{max(run['peak_gb'] for run in same):.1f} GB"]
            yield "| " + " | ".join(str(cell or "") for cell in cells) + " |"


def tables(runs):
    groups = by(lambda run: (run["suite"], run["processor"]["name"]), runs)
    return "\n\n".join("\n".join(table(group)) for group in groups.values())


if __name__ == "__main__":
    print(tables(read(Path(sys.argv[1]))))
