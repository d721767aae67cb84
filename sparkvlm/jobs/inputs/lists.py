"""Reads a CSV, TSV or JSON Lines list of images, as spreadsheets save it."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkvlm.images import formats, sources
from sparkvlm.images.addresses import Addresses
from sparkvlm.images.redaction import redact
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.identities import ListIdentity, real_path
from sparkvlm.jobs.inputs.listed import listed_splits
from sparkvlm.jobs.inputs.table import FORMAT_2_ID, IMAGE, PROMPT, Table, any_documents
from sparkvlm.jobs.versions import IMAGE_HASH

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_TITLE_ROWS = 10  # how far down the header may be


def read_records(
    path: Path, key_col: str | None, flag: str, usual: Sequence[str], data: bytes | None = None
) -> list[dict[str, Any]]:
    """Read each row as a dict of text or None.

    The header is the first row that has `key_col`, or without it one of the `usual` names. `flag` is for messages.
    `data` is the content of a file that is not on this machine.
    """
    text, delimited = _text(path.read_bytes() if data is None else data, path), path.suffix.lower() in (".csv", ".tsv")
    records = _delimited(text, path, key_col, flag, usual) if delimited else _json_lines(text, path)
    if not records:
        raise ValueError(f"{path} has no rows. Add a row for each image.")
    return records


def list_table(path: Path, image_col: str | None, prompt_col: str | None, finds_videos: bool = False) -> Table:
    records = read_records(path, image_col, "--image-col", headers.PATH_NAMES)
    names = list(dict.fromkeys(name for record in records for name in record))
    image = headers.require(names, image_col, headers.PATH_NAMES, "--image-col")
    prompt = headers.prompt_column(names, prompt_col)
    others = headers.output_names(name for name in names if name != image)
    addresses = Addresses(((item.get(image) or "").strip(), *map(item.get, others.values())) for item in records)
    rows, seen, formerly_seen = [], Counter[str](), Counter[str]()
    for record in records:
        reference = (record.get(image) or "").strip()
        cells, unsigned = {shown: record.get(name) for shown, name in others.items()}, addresses.unsigned(reference)
        shown = addresses.shown(reference) if sources.is_web(reference) else listed_path(reference, path)
        row = {**cells, "row_id": _row_id(unsigned, cells, seen), "path": shown, IMAGE: reference}
        row.update({} if unsigned == reference else {FORMAT_2_ID: _row_id(reference, cells, formerly_seen)})
        row.update({VERSION: f"inline{IMAGE_HASH}{digest(reference)}"} if shown == sources.INLINE else {})
        rows.append({**row, PROMPT: (record.get(prompt or "") or "").strip()})
    splits, files = listed_splits(rows), [re.split("[?#]", row["path"] or "")[0] for row in rows]
    return Table(
        "row_id",
        ["row_id", "path", *others],
        len(rows),
        splits,
        ListIdentity(splits, "row_id", list(others)),
        sources=[headers.plain(image), prompt and headers.plain(prompt)],
        location=real_path(str(path.absolute())),
        roots=[str(path.absolute().parent)],
        has_documents=any_documents(files),
        has_videos=finds_videos and any(map(formats.is_named_as_video, files)),
    )


def _row_id(reference: str, cells: dict[str, Any], seen: Counter[str]) -> str:
    """A hash of the row's content, so that the list can be sorted or extended before a resume."""
    seen[content := digest(json.dumps([reference, cells], sort_keys=True))] += 1
    return f"{content}-{seen[content]}"


def listed_path(reference: str, listing: Path) -> str:
    """A list's path or URL as the output shows it: absolute, and without secrets."""
    is_path = reference and not (sources.is_uri(reference) or sources.is_inline(reference))
    if not is_path or sources.WINDOWS_ROOT.match(reference) or reference.startswith("//"):
        return sources.origin_of(reference)
    return redact(str(sources.path_under(listing.absolute().parent, reference)))[:4096]


def _text(data: bytes, path: Path) -> str:
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path} is not UTF-8 (line {line}). Save it as 'CSV UTF-8'.") from None


def _json_lines(text: str, path: Path) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            items = json.loads(line).items()
        except (json.JSONDecodeError, AttributeError):
            raise ValueError(f"Line {number} of {path} is not a JSON object. Put one object on each line.") from None
        records.append({key: _as_text(value) for key, value in items})
    return records


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()


def _delimited(text: str, path: Path, image_col: str | None, flag: str, usual: Sequence[str]) -> list[dict[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))  # a cell may hold base64
    # Try each delimiter until one of the first rows turns out to be a header.
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            early = itertools.islice(reader, _TITLE_ROWS)
            header = next((row for row in early if _is_header(row, image_col, usual)), None)
        except csv.Error:
            continue
        if header is not None:
            return _body(reader, [name.strip() for name in header], path)
    wanted = repr(image_col) if image_col else "path, url, file or image"
    raise ValueError(f"{path} has no header row with a column named {wanted}. Add one, or name another with {flag}.")


def _is_header(row: list[str], image_col: str | None, usual: Sequence[str]) -> bool:
    whole = [cell for cell in row if not set(cell) & set(",;\t|")]  # a delimiter inside means a wrong split
    return headers.find(whole, image_col, usual) is not None


def _body(reader: Any, header: list[str], path: Path) -> list[dict[str, Any]]:
    if repeated := [name for name, count in Counter(filter(None, header)).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    records = []
    try:
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error("more cells than the header has; put quotes around text that holds the delimiter")
            if any(cell.strip() for cell in row):
                records.append({name: cell or None for name, cell in zip(header, row, strict=False) if name})
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {path} cannot be read: {error}.") from None
    return records
