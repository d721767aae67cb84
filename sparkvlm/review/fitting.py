"""Fits a cascade to a sample on which both of its models were asked."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sparkvlm.backends.cascade.backend import Routing, least_confidence
from sparkvlm.backends.cascade.descriptor import ModelCascade
from sparkvlm.backends.classifier.head import Head
from sparkvlm.core.errors import TRANSIENT_ERRORS
from sparkvlm.core.outcome import OUTCOME, parts_of
from sparkvlm.core.request import Result
from sparkvlm.questions.question import Question, questions_in
from sparkvlm.review.comparing import is_right
from sparkvlm.review.cutoff import certified, least_rows
from sparkvlm.review.training import train

FORMAT_VERSION = 2  # a fit without a head is still written as version 1
_MOST_LOST = 0.05  # of the sample, to transient faults
_LEAST_TO_TRAIN = 10
_MORE_BUDGET = "Raise the budget, or lower sampleSize (--fit-rows)."
Sample = Sequence[Sequence[Result]]  # each row's results from the second model, with the first's as their payloads


@dataclass(frozen=True, kw_only=True)
class CascadeSummary:
    """What a fit found. Print it for a report. A cost "per row" is the mean over all rows, sent up or not."""

    target_agreement: float
    failure_probability: float
    sample_rows: int
    cutoff: float | None = None  # the least confidence at which the first model's answer stands
    reason: str | None = None  # why there is no cut-off, and every row goes to the second model
    uses_head: bool = False
    share_sent_up: float = 1.0
    agreement_bound: float = 1.0
    sample_agreement: float = 1.0
    second_requests_per_row: float | None = None
    second_tokens_per_row: float | None = None
    second_alone_tokens_per_row: float | None = None
    served_requests: int = 0  # spent on the fit itself
    served_tokens: int = 0

    def __str__(self) -> str:
        if self.cutoff is None:
            return f"Every row goes to the second model. {self.reason}"
        who = "A head on the first model's vectors" if self.uses_head else "The first model"
        return (
            f"{who} answers where its confidence is {self.cutoff:.4g} or more. "
            f"About {self.share_sent_up:.0%} of rows go to the second.\n"
            f"On rows like the {self.sample_rows:,} sampled, agreement with the second is at least "
            f"{self.agreement_bound:.1%}, except with probability {self.failure_probability:g}. "
            f"The target is {self.target_agreement:.1%}.\n"
            f"For each 1,000 rows, expect {1000 * (self.second_requests_per_row or 0):,.0f} requests to the second and "
            f"{1000 * (self.second_tokens_per_row or 0):,.0f} of its tokens, where it alone would take "
            f"{1000 * (self.second_alone_tokens_per_row or 0):,.0f} tokens."
        )


@dataclass(frozen=True)
class Fit:
    routing: Routing
    summary: CascadeSummary

    def stored(self) -> dict[str, Any]:
        heads = [asdict(head) for head in self.routing.heads]
        return {"format_version": FORMAT_VERSION if heads else 1, "summary": asdict(self.summary), "heads": heads}

    @classmethod
    def parse(cls, stored: dict[str, Any], path: str) -> Fit:
        if stored["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} holds a cascade that a newer sparkvlm fitted. Upgrade sparkvlm.")
        summary = CascadeSummary(**stored["summary"])
        return cls(Routing(summary.cutoff, [Head(**head) for head in stored["heads"]]), summary)


def fit(cascade: ModelCascade, row_choices: bool, count: int, ask: Callable[[], Sample]) -> Fit:
    """`ask` answers the sample, of `count` rows. It is not called if they are too few to be of use."""
    target, failure = cascade.agreement.target_agreement, cascade.agreement.failure_probability
    needed, asked = least_rows(target, failure), []
    if count >= needed:
        _check_affordable(cascade, count)
        asked = [row for row in ask() if row]
    results = [result for row in asked for result in row]
    _check_answered(results)
    # A row that the first model lost by chance would go to the second and so agree, which proves nothing.
    sample = [row for row in asked if not any(_is_lost(first) for result in row for first in _firsts(result))]
    base = CascadeSummary(
        target_agreement=target,
        failure_probability=failure,
        sample_rows=len(sample) if asked else count,
        served_requests=sum(result.served_requests for result in results),
        served_tokens=sum(result.served_tokens for result in results),
    )
    if len(sample) < needed:
        reason = f"The sample has {base.sample_rows} rows, and showing {target:.1%} takes {needed} or more."
        return Fit(Routing(None), replace(base, reason=f"{reason} Fit on more rows, or lower the target."))
    random.Random(0).shuffle(sample)
    questions, half = questions_in(cascade.first_task), len(sample) // 2
    tries: list[tuple[Sequence[Head], Sample]] = [((), sample)]
    if cascade.has_vectors and not row_choices and half >= max(_LEAST_TO_TRAIN, least_rows(target, failure / 2)):
        failure /= 2  # the better of two is taken, so each gets half
        if heads := _heads([result for row in sample[half:] for result in row], questions):
            tries.append((heads, sample[:half]))
    best = min((_tried(*item, questions, base, failure) for item in tries), key=lambda made: made.summary.share_sent_up)
    if best.summary.share_sent_up < 1:
        return best
    every = replace(best.summary, cutoff=None, agreement_bound=1.0, sample_agreement=1.0, reason=_why_none(results))
    return Fit(Routing(None), every)


def _tried(
    heads: Sequence[Head], rows: Sample, questions: Sequence[Question], base: CascadeSummary, failure: float
) -> Fit:
    confidences, risks = [], []
    for row in rows:
        firsts = [Routing(None, heads).applied(_firsts(result), questions) for result in row]
        confidences += (sure := list(map(least_confidence, firsts)))
        agreeing = (all(map(_agrees, first, parts_of(second))) for first, second in zip(firsts, row, strict=True))
        risks.append(max(-1.0 if agrees else value for agrees, value in zip(agreeing, sure, strict=True)))
    if (found := certified(risks, base.target_agreement, failure)) is None:
        return Fit(Routing(None), base)
    results = [result for row in rows for result in row]
    sent = [result for result, value in zip(results, confidences, strict=True) if value < found.cutoff]
    summary = replace(
        base,
        cutoff=found.cutoff,
        uses_head=bool(heads),
        share_sent_up=len(sent) / len(results),
        agreement_bound=found.bound,
        sample_agreement=found.agreement,
        second_requests_per_row=len(sent) * len(questions) / len(rows),
        second_tokens_per_row=sum(map(_tokens, sent)) / len(rows),
        second_alone_tokens_per_row=sum(map(_tokens, results)) / len(rows),
    )
    return Fit(Routing(found.cutoff, heads), summary)


def _heads(results: Sequence[Result], questions: Sequence[Question]) -> list[Head]:
    known, heads = [item for item in results if not item.error and _firsts(item)[0].embedding], []
    for at, many in enumerate(question.options.multi_label for question in questions):
        answers = [second.value if many else [second.text] for second in (parts_of(item)[at] for item in known)]
        if len(known) < _LEAST_TO_TRAIN or not any(answers):
            return []
        # The sample is random, so a choice that it lacks is rare, and is left to the second model.
        names = sorted({name for answer in answers for name in answer})
        heads.append(train([_firsts(item)[at] for item in known], answers, names, many, falls_back=False).head)
    return heads


def _firsts(result: Result) -> list[Result]:
    return [part.payload for part in parts_of(result)]


def _agrees(first: Result, second: Result) -> bool:
    if first.error or second.error:
        return False
    if not isinstance(first.value, dict):
        return first.text == second.text if first.value is None else set(first.value) == set(second.value)
    try:
        return is_right(first.value, second.value, None)
    except ValueError:
        return False


def _tokens(result: Result) -> int:
    return result.prompt_tokens + OUTCOME["output_tokens"].read(result)


def _is_lost(result: Result) -> bool:
    return result.error_kind in TRANSIENT_ERRORS


def _check_affordable(cascade: ModelCascade, count: int) -> None:
    needed = count * len(questions_in(cascade.first_task))
    if cascade.limits.budget.requests < needed:
        raise ValueError(f"Fitting the cascade takes {needed:,} requests, more than the budget. {_MORE_BUDGET}")


def _check_answered(results: Sequence[Result]) -> None:
    """An image that could not be fetched fails both models alike, and is no fault of either."""
    pairs = [(first, second) for item in results for first, second in zip(_firsts(item), parts_of(item), strict=True)]
    for who, sides in ("second", [pair[::-1] for pair in pairs]), ("first", pairs):
        lost = [
            own
            for own, other in sides
            if _is_lost(own) and (own.served_requests or own.error != other.error or own.error_kind == "over_budget")
        ]
        if len(lost) > _MOST_LOST * len(pairs):
            remedy = _MORE_BUDGET if lost[0].error_kind == "over_budget" else f"One said: {lost[0].error}"
            raise ValueError(
                f"The {who} model did not answer {len(lost)} of the sample's {len(pairs)} questions, so the cascade "
                f"was not fitted. {remedy}"
            )


def _why_none(results: Sequence[Result]) -> str:
    for who, some in ("first", [item for result in results for item in _firsts(result)]), ("second", results):
        if len(failed := [item for item in some if item.error]) > len(some) / 2:
            return f"The {who} model failed on most of the sample. One row said: {failed[0].error}"
    if all(least_confidence(_firsts(result)) < 0 for result in results):
        return "The first model gives no confidence. Use one that gives logprobs."
    return "Even the first model's surest answers disagree too often. Lower the target, or use a better first model."
