"""Renders the review page as HTML. The templates escape every value."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib import resources
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from sparkvlm.review.answers import Answer
from sparkvlm.review.comparing import shown
from sparkvlm.review.entries import Entry
from sparkvlm.review.forms import Form, Forms
from sparkvlm.review.ordering import ORDERS
from sparkvlm.review.scores import Cut, Evaluation

PAGE_ROWS = 100
LABELS_VERSION = 2  # of the file that the page exports
MARK_COLUMN = "sparkvlm_mark"  # in that file
# They share one scope. Only the last does anything when the page opens.
_SCRIPTS = (
    "page",
    "values",
    "marks",
    "rows",
    "list",
    "editor",
    "zoom",
    "csv",
    "export",
    "matching",
    "import",
    "actions",
    "events",
)
_DIGITS = "1234567890"
_LIKELIEST, _FEW = 5, 8  # how many choices get a button, unless there are only a few
_CURVE_POINTS = 200


class Button(NamedTuple):
    choice: str
    score: float | None
    digit: str


@dataclass(frozen=True)
class Report:
    title: str
    identity: str  # of the output. The browser keeps marks under it
    entries: Sequence[Entry]  # perhaps only some of `total` rows
    total: int
    failures: Mapping[str, int]
    orders: Mapping[str, Sequence[int]]  # places in `entries`. The page opens in the first order
    forms: Forms
    path_names: Sequence[str]  # what a labels file may call its column of paths
    evaluation: Evaluation | None

    def html(self) -> str:
        forms = dict.fromkeys(self.forms.of(answer) for entry in self.entries for answer in entry.answers)
        folder = resources.files("sparkvlm.review") / "templates/script"
        settings = {
            "pageRows": PAGE_ROWS,
            "version": LABELS_VERSION,
            "markColumn": MARK_COLUMN,
            "pathNames": self.path_names,
            "orders": self.orders,
            "forms": list(map(asdict, forms)),
        }
        return _render(
            "report.html",
            **vars(self),
            form_places={form: at for at, form in enumerate(forms)},
            order_names=ORDERS,
            labels=sorted(Counter(label for entry in self.entries for label in entry.labels).items()),
            problems=Counter(problem for entry in self.entries for problem in entry.problems).most_common(),
            settings=settings,
            script=Markup("\n".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)),
            nonce=secrets.token_hex(8),
        )


def identity_of(start: bytes) -> str | None:
    """Which output a page is of, from the start of its file. It is None for a file that is no review page."""
    found = re.search(rb'<body class="svlm" data-identity="(\w+)"', start)
    return found[1].decode() if found else None


def table(entries: Sequence[Entry]) -> str:
    return _render("table.html", entries=entries, forms=Forms([item for entry in entries for item in entry.answers]))


def _fields(entry: Entry, forms: Forms) -> list[tuple[Answer, Form, list[Button]]]:
    """Each answer with its buttons. A row's questions share the ten digits, so that a digit has one meaning."""
    pairs = [(answer, forms.of(answer)) for answer in entry.answers]
    share = max(1, len(_DIGITS) // max(1, sum(bool(form.choices) for _, form in pairs)))
    fields, digits = [], iter(_DIGITS)
    for answer, form in pairs:
        scores = answer.scores or {}
        ranked = sorted(scores or form.choices, key=lambda choice: -(scores.get(choice) or 0))
        own = list(map(shown, answer.value if isinstance(answer.value, list) else [answer.value]))
        offered = [name for at, name in enumerate(ranked) if len(ranked) <= _FEW or at < _LIKELIEST or name in own]
        buttons = [
            Button(name, scores.get(name), next(digits, "") if at < share else "") for at, name in enumerate(offered)
        ]
        fields.append((answer, form, buttons))
    return fields


def _thinned(curve: Sequence[Cut]) -> list[Cut]:
    return list(curve[:: -(1 + len(curve) // _CURVE_POINTS)])[::-1]


def _render(name: str, **values: Any) -> str:
    loader = PackageLoader("sparkvlm.review", "templates")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and keys keep their order
    environment.filters.update(fields=_fields, thinned=_thinned, percent="{:.0%}".format, thousands="{:,}".format)
    return environment.get_template(name).render(values)
