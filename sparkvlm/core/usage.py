"""What is spent on servers, and the most that may be."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(self.requests + other.requests, self.tokens + other.tokens)


@dataclass(frozen=True)
class Budget:
    requests: float = math.inf
    tokens: float = math.inf

    def __bool__(self) -> bool:
        return self != Budget()

    def less(self, spent: Usage) -> Budget:
        return Budget(max(0, self.requests - spent.requests), max(0, self.tokens - spent.tokens))

    def times(self, cost: Usage) -> float:
        """How many times that cost fits into the budget."""
        pairs = (self.requests, cost.requests), (self.tokens, cost.tokens)
        return min((most / each for most, each in pairs if each), default=math.inf)


@dataclass(frozen=True)
class ServerLimits:
    """The limits that all of a job's workers share."""

    servers: tuple[str, ...] = ()  # a description of each, with its settings
    budget: Budget = Budget()
    max_concurrency: int | None = None
    has_rate_limit: bool = False

    def __bool__(self) -> bool:
        return bool(self.servers)

    @classmethod
    def strictest(cls, limits: Iterable[ServerLimits]) -> ServerLimits:
        every = [cls(), *limits]
        return cls(
            tuple(server for item in every for server in item.servers),
            Budget(min(item.budget.requests for item in every), min(item.budget.tokens for item in every)),
            min((item.max_concurrency for item in every if item.max_concurrency), default=None),
            any(item.has_rate_limit for item in every),
        )
