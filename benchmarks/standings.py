"""Compares the runs of speed.py: each entry's median, against the best peer's and against the processor's limit.

python benchmarks/standings.py RUNS.jsonl

A peer's setting does not count if the suite that grades it finds it more than two points below fp32.
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

GRADED_BY, MOST_LOST = {"same_work": "one_tile", "zero_shot": "all_labels", "classify": "all_classes"}, 0.02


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


def shares_right(suite, runs):
    """For each of the suite's entries whose setting has been graded. Batches and workers are not part of a setting."""
    graded = {run["name"]: run["right"] / run["rows"] for run in runs if run["suite"] == GRADED_BY.get(suite)}

    def setting(name):
        is_ours = tool_of(name) == "sparkvlm"
        return "sparkvlm" + ", fp32" * is_fp32(name) if is_ours else name.partition(", batch")[0]

    names = {run["name"] for run in runs if run["suite"] == suite} | {"sparkvlm, fp32"}
    return {name: graded[setting(name)] for name in names if setting(name) in graded}


def counting_peers(suite, runs):
    """The rate of each of the peers' entries that is not known to be less accurate."""
    right, rates = shares_right(suite, runs), medians([run for run in runs if run["suite"] == suite])
    least = right.get("sparkvlm, fp32", 0) - MOST_LOST
    theirs = (name for name in rates if tool_of(name) != "sparkvlm")
    return {name: rates[name] for name in theirs if round(right.get(name, 1) - least, 6) >= 0}


def leaders(suite, runs):
    """Our own entries, and the fastest of each peer, of those that count, of those in fp32 and of those in Spark."""
    rates = medians([run for run in runs if run["suite"] == suite])
    theirs = [name for name in rates if tool_of(name) != "sparkvlm"]
    groups = [*by(tool_of, theirs).values(), counting_peers(suite, runs), list(filter(is_fp32, theirs))]
    groups.append([name for name in theirs if "predict_batch_udf" in name])
    return set(rates) - set(theirs) | {max(names, key=rates.get) for names in groups if names}


def worth_repeating(suite, runs):
    """Our own entries, and the peers' that are near the best one that counts. Accuracy is graded once."""
    rates = medians([run for run in runs if run["suite"] == suite and suite not in GRADED_BY.values()])
    best = max(counting_peers(suite, runs).values(), default=0)
    return {
        name for name in leaders(suite, runs) & set(rates) if tool_of(name) == "sparkvlm" or rates[name] > 0.85 * best
    }


def least_seconds(operations, rates, exact):
    """For a row, with linear layers in int8, and attention in bf16 where the processor has it."""
    if exact:
        return sum(operations.values()) / rates["fp32"]
    return operations["linear"] / rates["int8"] + operations["attention"] / rates.get("bf16", rates["fp32"])


def table(suite, every):
    """`every` has the runs of all suites on one processor."""
    runs = [run for run in every if run["suite"] == suite]
    rates, shown, right = medians(runs), leaders(suite, every), shares_right(suite, every)
    best, processor = max(counting_peers(suite, every).values(), default=None), runs[0]["processor"]
    machine = {kind: max(run["rates"][kind] for run in runs) for kind in runs[0]["rates"]}
    yield f"{suite} on {processor}; billions of operations a second: {machine}\n"
    yield (
        "| | Seconds a row | Least and most | Runs | Against the best peer that counts | Share of the limit "
        "| Peak memory | Right | Right answers a core-hour |"
    )
    yield "|---" * 9 + "|"
    for name, same in sorted(by(lambda run: run["name"], runs).items(), key=lambda pair: rates[pair[0]]):
        if name in shown:
            seconds, operations = [1 / run["rows_per_second"] for run in same], same[0]["operations"]
            share = operations and f"{least_seconds(operations, machine, is_fp32(name)) * rates[name]:.0%}"
            cells = [name, f"{1 / rates[name]:.3g}", f"{min(seconds):.3g} to {max(seconds):.3g}", len(same)]
            cells += [best and f"{rates[name] / best:.2f}", share, f"{max(run['peak_gb'] for run in same):.1f} GB"]
            part = right.get(name)
            cells += [part and f"{part:.1%}", part and f"{part * rates[name] * 3600 / processor['cores']:,.0f}"]
            yield "| " + " | ".join(str(cell or "") for cell in cells) + " |"


def tables(runs):
    machines = by(lambda run: run["processor"]["name"], runs).values()
    suites = ((suite, same) for same in machines for suite in by(lambda run: run["suite"], same))
    return "\n\n".join("\n".join(table(suite, same)) for suite, same in suites if suite not in GRADED_BY.values())


if __name__ == "__main__":
    print(tables(read(Path(sys.argv[1]))))
