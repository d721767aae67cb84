"""Carries out a plan with a progress bar, on Spark or without it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparkvlm.backends.cluster import THIS_MACHINE
from sparkvlm.backends.workers import job_workers
from sparkvlm.cli.export import export, unrecorded_export
from sparkvlm.cli.java import why_no_spark
from sparkvlm.cli.messages import say
from sparkvlm.cli.output import OutputPath
from sparkvlm.cli.progress import ProgressBar
from sparkvlm.cli.summary import SHOWN, summarise
from sparkvlm.core.hardware import threads_per_worker
from sparkvlm.images import sources
from sparkvlm.jobs import steps
from sparkvlm.jobs.job import Runner
from sparkvlm.jobs.local.runner import LocalRunner
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import BudgetSpent, JobStats


def execute(plan: Plan, output: OutputPath, session: dict[str, Any], no_spark: bool) -> None:
    remote = (session["master"] or os.environ.get("SPARK_REMOTE", "")).startswith("sc://")
    obstacle = "--no-spark was passed" if no_spark else None if remote else why_no_spark()
    if obstacle and (
        session["master"] or session["params"] or plan.options.num_partitions or sources.is_uri(output.path)
    ):
        raise ValueError(f"--master, --conf, --num-partitions and an output in a store need Spark, but {obstacle}.")
    if skipped := plan.table.skipped:
        more = [f"and {len(skipped) - 2 * SHOWN} more"] if len(skipped) > 2 * SHOWN else []
        say(f"Skipped {len(skipped)}:", *skipped[: 2 * SHOWN], *more, err=True)
    known = None if plan.options.overwrite else unrecorded_export(output)
    try:
        with tempfile.TemporaryDirectory() as scratch, output.file_set_aside():
            (tally := Path(scratch) / "tally").touch()  # Windows lets no worker open a NamedTemporaryFile
            if obstacle:
                say(f"Running in-process, without Spark: {obstacle}.", err=True)
                stats = _in_process(plan, tally)
            else:
                stats = _on_spark(plan, tally, {**session, "connect": remote})
    except BudgetSpent as stopped:
        if stopped.stats._written:
            _export(plan, output, known)
        raise
    if not sources.is_uri(output.parts) and not os.path.isdir(output.parts):
        raise ValueError(f"The cluster wrote {output.parts} where this machine cannot see it. Use a shared path.")
    _export(plan, output, known)
    summarise(plan, output, stats)


def _export(plan: Plan, output: OutputPath, known: str | None) -> None:
    if output.text_format and (copy := export(output, not plan.options.overwrite, known)):
        say(f"{output.path} is not as it was last exported, so that version is kept as {copy}.", err=True)


def _in_process(plan: Plan, tally: Path) -> JobStats:
    return _run(plan, tally, lambda chosen: LocalRunner(_tallying(chosen, tally)))


def _on_spark(plan: Plan, tally: Path, session: dict[str, Any]) -> JobStats:
    from sparkvlm.spark.session import is_local, split_cores
    from sparkvlm.spark.shipping.cluster import SparkCluster
    from sparkvlm.spark.writing import command

    device = session.pop("device")
    if cores := split_cores(session["master"], session["params"]):
        models = plan.config.backend.identities(THIS_MACHINE)
        workers = job_workers(models, plan.table.count, cores) if device == "cpu" else 1
        session["params"] = {**session["params"], "spark.task.cpus": str(threads_per_worker(cores, workers))}
    with command.session(**session) as spark:
        plan = replace(plan, cluster=SparkCluster(spark, "never"))  # a cascade is fitted here, so it sends nothing
        return _run(
            plan, tally, lambda chosen: command.runner(spark, _tallying(chosen, tally) if is_local(spark) else chosen)
        )


def _run(plan: Plan, tally: Path, runner_of: Callable[[Plan], Runner]) -> JobStats:
    def attempt(chosen: Plan) -> JobStats:
        job = chosen.job()  # converts now, so that its progress bar is not under ours
        with ProgressBar(chosen.table.count, tally) as bar:
            return steps.run(job, runner_of(chosen), bar.show)

    return steps.run_or_fall_back(attempt, plan, plan.fallback())


def _tallying(plan: Plan, tally: Path) -> Plan:
    return replace(plan, config=replace(plan.config, tally_file=str(tally)))
