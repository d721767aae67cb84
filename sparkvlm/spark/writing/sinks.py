"""How rows are added, replaced and removed: in plain files, or in a format with transactions."""

from __future__ import annotations

import functools
import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from urllib.parse import quote, unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkvlm.jobs import journal
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.columns import STATE, VERSION
from sparkvlm.spark import annotations as A
from sparkvlm.spark.files import files_of, files_under
from sparkvlm.spark.session import temporary_view
from sparkvlm.spark.writing.scratch import quoted
from sparkvlm.spark.writing.sizes import FEW_ROWS
from sparkvlm.spark.writing.target import FILE, Target, missing_columns
from sparkvlm.spark.writing.work_list import KEY, key_of

STALE, FIRST_VERSION = "sparkvlm_stale", "sparkvlm_first_version"
_PLACE, _OLD_STATE = "sparkvlm_place", "sparkvlm_old_state"


class Sink(ABC):
    def __init__(
        self,
        target: Target,
        keys: Sequence[str],
        schema: StructType,
        check_claim: Callable[[], None],
        keep: Callable[[str, DataFrame], DataFrame],
    ) -> None:
        self._target, self._keys, self._schema, self._check_claim = target, keys, schema, check_claim
        self._keep = keep  # stores rows in the scratch space, under a name
        self.has_changed_rows = False  # whether it has replaced, removed or mended any

    def append(self, rows: DataFrame, count: int, mode: str = "append") -> None:
        """All of a key's rows, such as a document's pages, go to one file, so that readers see all or none."""
        self._check_claim()
        files = 1 + count // FEW_ROWS
        self._target.write(rows.repartition(files, *map(A.column, self._keys)) if files > 1 else rows.coalesce(1), mode)

    def overwrite(self, rows: DataFrame, count: int) -> None:
        self.append(rows, count, "overwrite")

    @abstractmethod
    def replace(self, rows: DataFrame, count: int) -> None:
        """Add the rows, in place of any that their keys have. A reader never sees both."""

    @abstractmethod
    def remove(self, keys: DataFrame) -> None:
        """Remove the rows of some keys. `keys` has the key columns under their names in the output."""

    @abstractmethod
    def mend(self, rows: Callable[[], DataFrame], stale: int, unversioned: int) -> None:
        """Drop stale rows, and give a version to rows that have none. `stale` and `unversioned` count them.

        `rows` returns the whole output, with the columns STALE and FIRST_VERSION.
        """


class FileSink(Sink):
    """Plain files have no transactions, so the files with a key's old rows are rewritten through jobs/journal.py."""

    def overwrite(self, rows: DataFrame, count: int) -> None:
        if not self._target.is_path:  # the catalogue must learn its new columns
            super().overwrite(rows, count)
            return
        if not (files := list(map(quote, files_under(self._target.spark, self._target.name)))):
            self.append(rows, count)  # only an exported file is being overwritten
            return
        rows = rows.select("*", key_of(self._keys), F.lit(None).cast("string").alias(FILE))
        self._rewrite(files, rows, 1 + count // FEW_ROWS)

    def replace(self, rows: DataFrame, count: int) -> None:
        rows, table = rows.select("*", key_of(self._keys)), self._table()
        old = table.join(rows.select(KEY), KEY, "left_semi")
        home = F.when(F.min(FILE) == F.max(FILE), F.max(FILE)).alias(FILE)
        placed = rows.join(old.groupBy(KEY).agg(home, F.max(STATE).alias(_OLD_STATE)), KEY, "left")
        # A file holds one state, so a key whose state has changed goes to a new one.
        placed = placed.withColumn(FILE, F.when(F.col(STATE) == F.col(_OLD_STATE), F.col(FILE))).drop(_OLD_STATE)
        files = _distinct_files(old)
        others = table.where(F.col(FILE).isin(files)).join(rows.select(KEY), KEY, "left_anti")
        self._rewrite(files, others.unionByName(placed, allowMissingColumns=True), 1 + count // FEW_ROWS)

    def remove(self, keys: DataFrame) -> None:
        keys, table = keys.select(key_of(self._keys)), self._table()
        files = _distinct_files(table.join(keys, KEY, "left_semi"))
        self._rewrite(files, table.where(F.col(FILE).isin(files)).join(keys, KEY, "left_anti"))

    def mend(self, rows: Callable[[], DataFrame], stale: int, unversioned: int) -> None:
        # Readers take a folder's columns from its first file, so every file is rewritten if that lacks some.
        seen = self._target.read()
        outdated = seen is not None and bool(missing_columns(self._schema, seen.schema))
        if not (stale or unversioned or outdated):
            return
        table = rows()
        files = _distinct_files(table.where(F.col(STALE) | F.col(FIRST_VERSION).isNotNull() | F.lit(outdated)))
        kept = table.where(F.col(FILE).isin(files) & ~F.col(STALE))
        kept = kept.withColumn(VERSION, F.coalesce(VERSION, FIRST_VERSION)).drop(STALE, FIRST_VERSION)
        self._rewrite(files, kept.select("*", key_of(self._keys)))

    def _table(self) -> DataFrame:
        return self._target.table(self._schema).select("*", key_of(self._keys))

    def _rewrite(self, files: Sequence[str], rows: DataFrame, new_files: int = 1) -> None:
        """Rewrite each file with the rows that name it in FILE. Rows with a null FILE go to new files."""
        if not files:
            raise JobError(
                f"The rows of {self._target.name} have gone. Check that nothing else changes it, and resume."
            )
        target, self.has_changed_rows = self._target, True
        places = {hashlib.md5(file.encode(), usedforsecurity=False).hexdigest(): unquote(file) for file in files}
        root = unquote(files[0]).rsplit("/", 2)[0]
        new_place = F.concat_ws("-", STATE, F.pmod(F.xxhash64(KEY), F.lit(new_files)))
        placed = rows.withColumn(_PLACE, F.coalesce(F.md5(FILE), new_place)).drop(KEY, FILE, STATE)
        self._check_claim()
        # A new folder each time: Hadoop commits every task that it finds, and a store may still list deleted ones.
        folder = f"{root}/{journal.FOLDER}/{uuid.uuid4().hex}"
        target.write_files(placed.repartition(_PLACE), _PLACE, folder)
        staged: dict[str, str] = {}
        for source in (_tail(path, 4) for path in files_under(target.spark, folder)):
            if staged.setdefault(source.split("/")[-2].partition("=")[2], source) != source:
                raise JobError(f"Spark split a file of {target.name} in two, so nothing was changed. Use Delta.")
        # A missing replacement must mean that the file has no rows left, and not that the listing missed it.
        if (emptied := list(places.keys() - staged.keys())) and not placed.where(F.col(_PLACE).isin(emptied)).isEmpty():
            raise JobError(f"Some new files of {target.name} cannot be seen, so nothing was changed. Resume.")
        rewritten = [journal.Move(staged.pop(place, None), _tail(file, 2)) for place, file in places.items()]
        added = [journal.Move(source, _new_file(place, source)) for place, source in staged.items()]
        target.add_partitions({place.partition("-")[0] for place in staged})
        self._check_claim()
        files_of(target.spark).in_folder(root, functools.partial(journal.commit, rewritten, added))
        target.refresh()


class MergeSink(Sink):
    """Delta, and other formats with MERGE. A step replaces its keys' rows in one transaction.

    Iceberg refuses a source that is not deterministic, so rows that come from the output's review are stored first.
    """

    def replace(self, rows: DataFrame, count: int) -> None:
        # A key's rows may differ in number from those they replace, so the old are deleted and the new inserted.
        old = rows.select(*map(A.column, self._keys)).distinct().withColumn(STALE, F.lit(True))
        source = rows.withColumn(STALE, F.lit(False)).unionByName(old, allowMissingColumns=True)
        names = [quoted(name) for name in rows.columns]
        values = ", ".join(f"s.{name}" for name in names)
        insert = f"WHEN NOT MATCHED AND NOT s.{STALE} THEN INSERT ({', '.join(names)}) VALUES ({values})"
        self._merge(source, f"AND s.{STALE} WHEN MATCHED THEN DELETE {insert}")

    def remove(self, keys: DataFrame) -> None:
        self._merge(self._keep("gone", keys.distinct()), "WHEN MATCHED THEN DELETE")

    def mend(self, rows: Callable[[], DataFrame], stale: int, unversioned: int) -> None:
        """A key with stale rows is answered again instead, since MERGE cannot tell a row from its copy."""
        if unversioned:
            found = rows().where(F.col(FIRST_VERSION).isNotNull()).select(*map(A.column, self._keys), FIRST_VERSION)
            found = self._keep("versions", found.distinct())
            self._merge(found, f"WHEN MATCHED THEN UPDATE SET t.{VERSION} = s.{FIRST_VERSION}")

    def _merge(self, source: DataFrame, clauses: str) -> None:
        same = " AND ".join(f"t.{quoted(name)} = s.{quoted(name)}" for name in self._keys)
        self._check_claim()
        self.has_changed_rows = True
        with temporary_view(source) as view:
            # No key is null. The call gives Spark 4.1's analyser one more pass before it rewrites the MERGE. Without
            # that, it leaves the view's Iceberg tables unresolved, and fails with "No plan for TableReference".
            rows = f"(SELECT * FROM {view} WHERE isnotnull({quoted(self._keys[0])}))"
            self._target.spark.sql(f"MERGE INTO {self._target.in_sql} t USING {rows} s ON {same} {clauses}").collect()


def _distinct_files(rows: DataFrame) -> list[str]:
    return [row[0] for row in rows.select(FILE).distinct().collect()]


def _tail(path: str, parts: int) -> str:
    return "/".join(path.split("/")[-parts:])


def _new_file(place: str, source: str) -> str:
    """A new file's name. It keeps the extension that Spark gave `source`, which can name its compression."""
    return f"{STATE}={place.partition('-')[0]}/part-{uuid.uuid4()}.{source.rpartition('/')[2].partition('.')[2]}"
