"""What is spent on servers, and the most that may be."""

from __future__ import annotations

import math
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
        """How many times it would pay that cost."""
        pairs = (self.requests, cost.requests), (self.tokens, cost.tokens)
        return min((most / each for most, each in pairs if each), default=math.inf)
