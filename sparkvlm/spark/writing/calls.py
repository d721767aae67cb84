"""`write` with calls of the column function, given as columns or made by the user's own function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.jobs.columns import free_name
from sparkvlm.jobs.fingerprint import Expressions, RunFingerprint
from sparkvlm.spark import annotations as A
from sparkvlm.spark.udf.function import FunctionCall, call_of
from sparkvlm.spark.writing.answering import Answering
from sparkvlm.spark.writing.outcome import outcome_columns, with_outcome

_UNTOUCHED = "sparkvlm_input"  # in a column's metadata, which it loses if something writes over it


class _Calls(Answering):
    page = None
    _calls: dict[str, FunctionCall]

    def _find_calls(self, added: DataFrame) -> None:
        self._calls = {item.name: call for item in added.schema if (call := call_of(item.dataType))}
        self.backends = [call.config.backend for call in self._calls.values()]
        if not self._calls:
            raise ValueError(
                "write needs a column that holds the whole result of sparkvlm.functions.generate, since its errors "
                "say which rows to try again. Add one, such as generate(...).alias('said')."
            )

    def _with_outcome(self, rows: DataFrame) -> DataFrame:
        def cell(name: str, field: str) -> Column:
            return (
                A.column(name)[field]
                if field in outcome_columns([self._calls[name].config.backend])
                else F.lit(0).cast("long")
            )

        fields = outcome_columns(self.backends)
        return with_outcome(rows, [{field: cell(name, field) for field in fields} for name in self._calls])

    def _partitioned(self, rows: DataFrame) -> DataFrame:
        """The rows in as many tasks as an endpoint's limits are shared among."""
        workers = [call.workers for call in self._calls.values() if call.workers]
        return rows.repartition(min(workers)) if workers else rows

    def fingerprint(self, kept: Sequence[str]) -> RunFingerprint:
        calls = self._calls.values()
        settings = [call.settings for call in calls]
        models = [item for call in calls for item in call.models]
        found = [call.expressions for call in calls]
        texts, operators = ([item for one in found for item in getattr(one, name)] for name in ("texts", "operators"))
        fingerprint = RunFingerprint(models, [call.prompts for call in calls], [settings, list(self._calls), kept])
        return replace(fingerprint, expressions=Expressions(found[0].dialect, texts, operators))


class ColumnAnswering(_Calls):
    """One column without an alias is spread into its fields."""

    has_foreign_code = False

    def __init__(self, columns: Sequence[Column], df: DataFrame, kept: Sequence[str]) -> None:
        added = df.select(*columns)
        self._spread = len(columns) == 1 and "sparkvlm(" in added.columns[0]
        self._columns = [columns[0].alias("_result")] if self._spread else columns
        added, self._df = df.select(*self._columns), df
        self._find_calls(added)
        self._added = added.columns
        fields = added.select("_result.*").columns if self._spread else added.columns
        self._fields = [name for name in fields if not (self._spread and name in outcome_columns(self.backends))]
        outputs = self._calls["_result"].config.outputs if self._spread else []
        renamable = [column.name for column in outputs if column.rename_on_collision]
        self.writes = [free_name(name, kept) if name in renamable else name for name in self._fields]
        # Spark does not say what a column reads, but its text names all of it.
        text = " ".join(map(str, columns)).lower()
        self.reads = [name for name in df.columns if name.lower() in text or "*" in text or "..." in text]

    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        # A union has its first side's columns, so that one written as `df.content` resolves.
        rows = self._df.select(*map(A.column, rows.columns)).limit(0).union(self._partitioned(rows))
        others = [name for name in rows.columns if name.lower() not in map(str.lower, [*self._added, *self.writes])]
        rows = self._with_outcome(rows.select(*map(A.column, others), *self._columns))
        if not self._spread:
            return rows
        spread = (F.col("_result")[field].alias(name) for field, name in zip(self._fields, self.writes, strict=True))
        return rows.select("*", *spread).drop("_result")


class FunctionAnswering(_Calls):
    has_foreign_code = True

    def __init__(self, function: Callable[[DataFrame], DataFrame], df: DataFrame) -> None:
        self._function, self.reads = function, df.columns
        marked = [A.column(c.name).alias(c.name, metadata={**c.metadata, _UNTOUCHED: c.name}) for c in df.schema]
        answered = function(df.select(*marked))
        self.writes = [item.name for item in answered.schema if item.metadata.get(_UNTOUCHED) != item.name]
        self._find_calls(answered.select(*map(A.column, self.writes)))

    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        return self._with_outcome(self._function(self._partitioned(rows)))
