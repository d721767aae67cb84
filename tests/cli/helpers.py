import json
import subprocess
import sys
import types

import pandas as pd
import pytest
from click.testing import CliRunner

import sparkvlm
from sparkvlm.cli import main
from tests.support import checkpoint, child_environment, one, tiny

MODEL = ["--model", checkpoint("qwen2vl"), "--precision", "fp32"]
SHORT = [*MODEL, "--max-new-tokens", 6]


def invoke(*args, ok=True, child=False):
    status, said = outcome(*args, child=child)
    assert (status == 0) == ok, said
    return said


def outcome(*args, child=False):
    """Without `child`, the in-process runner's worker runs in this process, which spares it seconds of imports."""
    with pytest.MonkeyPatch.context() as patch:
        if not child:
            inline = types.SimpleNamespace(call=lambda function, *given: function(*given), close=lambda: None)
            patch.setattr("sparkvlm.jobs.local.runner.ChildProcess", lambda: inline)
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
    return result.exit_code, result.output


def command(*args, **environment):
    args = [sys.executable, "-m", "sparkvlm", *map(str, args)]
    done = subprocess.run(args, capture_output=True, text=True, env=child_environment(**environment), check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def answer(data, prompt=None):
    return one(tiny("qwen2vl"), sparkvlm.Request(prompt, [data]), max_new_tokens=6).text.strip()


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def written(path, *order):
    """An output's rows as dicts, with None for a null."""
    frame = pd.read_parquet(path).sort_values(list(order or ("path", "page")))
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
