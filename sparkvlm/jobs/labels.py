"""Reads a table of labels, and matches each label to a row of an output."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkvlm.core.outcome import COLLISION_PREFIX, DETAILS, OPTIONAL, OUTCOME
from sparkvlm.images import formats, sources
from sparkvlm.images.addresses import shown
from sparkvlm.images.video.sampling import SECONDS, time_in
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import PAGE
from sparkvlm.jobs.exported_csv import unescaped
from sparkvlm.jobs.inputs import headers, lists
from sparkvlm.jobs.outputs import Row, rows_in
from sparkvlm.questions.cells import cell_to_text
from sparkvlm.review.page import LABELS_VERSION, MARK_COLUMN

LABEL_NAMES = ("label", "expected")  # of a column that is surely no model's answer
SOLE_NAMES = (*LABEL_NAMES, "labels", "answer")  # of the column that checks an output's only answer
_IDS = ("rowid", "id", "key")
_TIME = COLLISION_PREFIX + SECONDS


@dataclass
class Label:
    key: tuple[str, ...]
    cells: Row = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)  # the output rows that match it
    exact: bool = False  # whether `rows` match the whole path, and not only its end
    images: set[str] = field(default_factory=set)  # hashes of the images that the review page showed for it

    def __str__(self) -> str:
        return " ".join(filter(None, self.key))

    def add(self, cells: Row) -> None:
        for name, cell in cells.items():
            if (earlier := self.cells.setdefault(name, cell)) != cell:
                raise ValueError(
                    f"{self} has two labels for {name!r}: {str(earlier)[:60]!r} and {str(cell)[:60]!r}. "
                    "Remove one, or add to the key."
                )


class Labels:
    def __init__(self, labels: Any, key: Sequence[str], table: str = "output") -> None:
        """`table` is what messages call the rows that the labels are for."""
        self._key, self._table, is_path = key, table, isinstance(labels, (str, os.PathLike))
        location = os.fspath(labels) if is_path else None
        self._file = (
            Path(sources.local_path(location)).expanduser() if location and not sources.is_uri(location) else None
        )
        records = rows_in(labels) if location is None else _stored(location, self._file, next(iter(key), None))
        self._records = list(records)
        self._names = list(dict.fromkeys(name for record in self._records for name in record if name != MARK_COLUMN))
        self.unlabelled = 0

    def matched(self, rows: Iterable[Row]) -> list[Label]:
        """Every label, with the one row that it matches or with none. Other rows are not kept in memory.

        Labels that name one row in different ways become one.
        """
        index: dict[tuple[str, ...], list[Label]] = defaultdict(list)
        columns: dict[str, str] = {}
        rows, has_pages = _with_whether_paged(rows)
        for row in rows:
            if not columns:
                columns = self._key_columns(list(row), has_pages)
                for label in self._labels(columns):
                    index[_file_names(label.key)].append(label)
            self.unlabelled += 1
            key = _key({name: time_in(row) if name == _TIME else row.get(name) for name in columns.values()})
            for label in index.get(_file_names(key), ()):
                self._match(label, key, row)
        if not columns:
            remedy = "Run the job first" if self._table == "output" else "Check its path"
            raise ValueError(f"The {self._table} has no rows. {remedy}.")
        labels = [label for some in index.values() for label in some]
        if several := next((label for label in labels if len(label.rows) > 1), None):
            raise ValueError(
                f"The label for {several} fits {len(several.rows)} rows. Give the labels the whole path, and a "
                "`page` or `row_id` column, or name the key's columns with --key (key=)."
            )
        if labels and not any(label.rows for label in labels):
            raise ValueError(
                f"No label's key is in the {self._table}; one is {str(labels[0])!r}. If the files have moved, keep "
                "only the ends of their paths. Or name other columns with --key (key=)."
            )
        by_row: dict[int, Label] = {}
        for label in labels:
            (first := by_row.setdefault(id(label.rows[0] if label.rows else label), label)).add(label.cells)
            first.images |= label.images
        self.unlabelled -= sum(bool(label.rows and label.cells) for label in by_row.values())
        return list(by_row.values())

    def _key_columns(self, names: list[str], has_pages: bool) -> dict[str, str]:
        """Map each key column of the labels to the output's column for it."""
        given = [[headers.plain(name)] for name in self._key]
        for usual in given or ([_IDS[0]], headers.PATH_NAMES, *([name] for name in _IDS[1:])):
            if not given and (pair := self._in_both(usual, names)):
                has_times = _TIME in names or (SECONDS in names and has_pages)  # a whole clip's is an answer
                return pair | self._in_both([PAGE], names) | (self._time_column(*pair) if has_times else {})
        pairs = [self._in_both(usual, names) for usual in given]
        if not (pairs and all(pairs)):
            ours = ", ".join(name for name in names if not name.startswith(("_", COLLISION_PREFIX)))
            raise ValueError(
                f"The labels ({', '.join(self._names)}) and the {self._table} ({ours}) do not share "
                f"{', '.join(self._key) or 'a path or an id'}. Name columns that both have with --key (key=)."
            )
        return {theirs: ours for pair in pairs for theirs, ours in pair.items()}

    def _time_column(self, path: str) -> dict[str, str]:
        """The labels' column of frames' times. Unless it is filled for a video, `seconds` is a label like any other."""
        theirs = headers.find(self._names, None, [headers.plain(_TIME), SECONDS])
        videos = (record for record in self._records if formats.is_named_as_video(str(record.get(path))))
        is_filled = theirs and any(record.get(theirs) not in (None, "") for record in videos)
        return {theirs: _TIME} if theirs and is_filled else {}

    def _in_both(self, usual: Sequence[str], names: list[str]) -> dict[str, str]:
        theirs = headers.find(self._names, None, usual)
        ours = headers.find(names, None, usual) or (
            set(usual) <= set(headers.PATH_NAMES) and headers.find(names, "path", ())
        )
        filled = theirs and any(record.get(theirs) is not None for record in self._records)
        return {theirs: ours} if theirs and ours and filled else {}

    def _labels(self, columns: Mapping[str, str]) -> Iterator[Label]:
        labels: dict[tuple[str, ...], Label] = {}
        for number, record in enumerate(self._records, 1):
            filled = {name: cell for name, cell in record.items() if cell is not None and str(cell).strip()}
            key = _key({ours: record.get(theirs) for theirs, ours in columns.items()})
            if not any(theirs in filled for theirs, ours in columns.items() if ours != PAGE or len(columns) == 1):
                key = (f"(label {number}, with no {next(iter(columns))})", *[""] * (len(key) - 1))
            label = labels.setdefault(key, Label(key))
            label.images.update(_images_in(record.get(MARK_COLUMN)))
            label.add({name: cell for name, cell in filled.items() if name not in (*columns, MARK_COLUMN)})
        return iter(labels.values())

    def _match(self, label: Label, key: tuple[str, ...], row: Row) -> None:
        """Add the row to the label's matches if it fits. An exact match replaces matches on the end of a path."""
        pairs = list(zip(label.key, key, strict=True))
        exact = all(ours in (theirs, self._relative_to_file(theirs)) for theirs, ours in pairs)
        if exact and not label.exact:
            label.rows, label.exact = [], True
        if exact or (not label.exact and all(itertools.starmap(_ends_with, pairs))):
            label.rows.append(row)

    def _relative_to_file(self, path: str) -> str:
        return _composed(os.path.normpath(lists.listed_path(path, self._file))) if self._file else path


def _with_whether_paged(rows: Iterable[Row]) -> tuple[Iterator[Row], bool]:
    """The same rows, and whether they are pages or frames. A file that failed has no page either way."""
    same, ahead = itertools.tee(rows)
    return same, next((bool(row.get(PAGE)) for row in ahead if row.get(PAGE) or not row.get("error")), True)


def columns_to_read(columns: Collection[str], rows: Sequence[Row]) -> list[str]:
    """Of the columns that name one answer, those that hold its labels. `rows` are each label's filled cells.

    Files that were joined have one of them in each row. A copy of an output has the model's answer beside the label.
    """
    if not any(sum(name in row for name in columns) > 1 for row in rows):
        return list(columns)
    # The review page writes `answer.` before a field that is named like a key.
    found = [name for name in columns if headers.plain(name) in LABEL_NAMES or name.startswith("answer.")]
    if len(found) == 1:
        return found
    if any(len({cell_to_text(row.get(name)) for name in found or columns}) > 1 for row in rows):
        differing = " and ".join(found or columns)
        raise ValueError(f"The labels' columns {differing} are for the same answer, and differ. Keep the right one.")
    return [*(found or columns)][:1]


def added_to_output(columns: Collection[str], known: Collection[str]) -> list[str]:
    """If labels with these columns are a copy of an output, the columns that are neither ours nor `known`."""
    ours = {"answer", PAGE, SECONDS, *OUTCOME, *OPTIONAL, *known}
    others = (name for name in columns if name.partition(".")[0] not in ours and not name.endswith(DETAILS))
    return [name for name in others if "finish_reason" in columns and not name.startswith(COLLISION_PREFIX)]


def _stored(location: str, file: Path | None, key: str | None) -> Iterable[Row]:
    """`file` is None for a URI, which may have a store's options after a question mark."""
    origin, name = sources.origin_of(location), file or Path(Path(location.partition("?")[0]).name)
    if sources.is_web(location):
        raise ValueError(f"Labels are not fetched from the web. Download {origin}, and pass the file.")
    if (suffix := name.suffix.lower()) == ".parquet":
        return rows_in(file or location)
    if suffix not in lists.SUFFIXES:
        raise ValueError(f"Cannot read labels from {origin}. Save them as .csv, .tsv, .jsonl or .parquet.")
    store, path = storage.open_location(str(file or location))
    try:
        with store.open_input_stream(path) as stream:
            data = stream.read()
    except FileNotFoundError:
        raise ValueError(f"There is no file of labels at {origin}. Check the path.") from None
    records = lists.read_records(name, key, "--key", (*headers.PATH_NAMES, *_IDS), data)
    if suffix != ".csv":
        return records
    return ({unescaped(column): cell and unescaped(cell) for column, cell in record.items()} for record in records)


def _images_in(mark: object) -> list[str]:
    """The review page adds a column with the version of its format, and the image's hash if it could read that."""
    version = re.match(r"v(\d+) ", str(mark))
    if version and int(version[1]) > LABELS_VERSION:
        raise ValueError("The labels were exported by a newer release of sparkvlm. Upgrade to read them.")
    return re.findall(r" image=(?!row-)(\S+)", str(mark))


def _key(cells: Mapping[str, Any]) -> tuple[str, ...]:
    """A frame is known by its time, if that is given, since its page changes with the frames that are read."""
    texts = {column: _text(column, cell) for column, cell in cells.items()}
    return tuple("" if column == PAGE and texts.get(_TIME) else text for column, text in texts.items())


def _text(column: str, cell: Any) -> str:
    text = (cell_to_text(cell) or "").strip()
    if column == PAGE:
        return text.removesuffix(".0") or "1"
    if column == _TIME and re.fullmatch(r"\d+(\.\d*)?", text):
        return f"{float(text):.2f}"
    if headers.plain(column) not in headers.PATH_NAMES:
        return text
    return _composed(shown(sources.local_path(text))).replace("\\", "/").removeprefix("./")


def _composed(path: str) -> str:
    """macOS stores an accent apart from its letter, and a keyboard types the two as one character."""
    return unicodedata.normalize("NFC", path)


def _ends_with(label: str, output: str) -> bool:
    """Whether the output's path ends with the label's. A URL may lack its query, as outputs did before format 3."""
    return f"/{_without_query(output)}".endswith(f"/{label}") or _without_query(label) == output


def _without_query(text: str) -> str:
    return sources.origin_of(text) if sources.is_web(text) else text


def _file_names(key: tuple[str, ...]) -> tuple[str, ...]:
    """A key with each path cut to its file name, for finding candidates quickly."""
    return tuple(_without_query(part).rpartition("/")[2] for part in key)
