"""One declaration gives an option's keyword, Param, flag, check and place in the fingerprint."""

import inspect
import pydoc
import re
import runpy
from dataclasses import dataclass

import jedi
import pytest

import sparkvlm
from sparkvlm import annotator, base, functions
from sparkvlm.cli.flags import _flag
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.errors import ERROR_KINDS, TRANSIENT_ERRORS
from sparkvlm.core.options import Options
from sparkvlm.spark.stages.params import HasSettings
from tests.support import ROOT

STAGES = [*(getattr(annotator, name) for name in annotator.__all__), base.ImageAssembler, base.Finisher]


@dataclass(frozen=True, kw_only=True)
class Extra(OptionGroup):
    loop_limit: "int" = option(3, "Repeats before a stop", least=1, flag=True)
    log_level: "str" = option("low", "How much is said", choices=("low", "high"), fingerprint=None)


def test_a_new_option_needs_no_other_edit():
    class Stage(HasSettings, options=(Extra,)):
        pass

    stage = Stage(logLevel="HIGH").setLoopLimit(5)
    assert stage._gather("option") == {"loop_limit": 5, "log_level": "high"}
    assert (Stage().getLoopLimit(), stage._result_params("settings")) == (3, {"loopLimit": 5})
    assert Extra(loop_limit=5, log_level="high").for_fingerprint("settings") == {"loop_limit": 5}
    flag = _flag(Extra.declared()["loop_limit"])
    assert (flag.opts, flag.type.name) == (["--loop-limit"], "integer")
    with pytest.raises(ValueError, match="loop_limit must be a whole number, 1 or more"):
        Extra(loop_limit=0)


def shown_by_an_editor(call):
    script = jedi.Script(f"import sparkvlm\nfrom sparkvlm import annotator, base, functions\n{call}(")
    return {item.name for signature in script.get_signatures() for item in signature.params}


@pytest.mark.parametrize(
    ("function", "call"),
    [(sparkvlm.Model.generate, "sparkvlm.load('x').generate"), (functions.generate, "functions.generate")],
)
def test_help_and_an_editor_show_every_keyword(function, call):
    assert set(Options.declared()) <= set(inspect.signature(function).parameters) & shown_by_an_editor(call)
    assert "top_p: Sample from the likeliest tokens" in pydoc.render_doc(function)


@pytest.mark.parametrize("stage", STAGES)
def test_help_and_an_editor_show_every_param(stage):
    names = {param.name for param in stage().params if not param.doc.startswith("Not supported")}
    assert names == shown_by_an_editor(f"{stage.__module__.removeprefix('sparkvlm.')}.{stage.__name__}")
    assert names == set(inspect.signature(stage.__init__).parameters) - {"self", "params"}


def test_the_stubs_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "make_stubs.py"))["stubs"]():
        assert path.read_text(encoding="utf-8") == text, "Run python scripts/make_stubs.py"


def test_every_kind_of_error_is_declared_and_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "sparkvlm").rglob("*.py"))
    raised = set(re.findall(r'(?:RowError|_Transient|Rejected)\(\s*"(\w+)"', source))
    assert raised | {"invalid_value"} == set(ERROR_KINDS)  # that one is only in format 1's rows, and can be redone
    cells = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs" / "errors.md").read_text(encoding="utf-8"))[1:]
    documented = {kind: cell.endswith("*") for cell in cells for kind in re.findall(r"`(\w+)`", cell)}
    assert documented == {kind: kind in TRANSIENT_ERRORS for kind in ERROR_KINDS}
