"""Run, review in a browser, learn from the export, and run again."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.cli.helpers import invoke
from tests.support import checkpoint

COLOURS = {"brick": (190, 70, 50), "grass": (60, 170, 70), "water": (50, 80, 190)}


@pytest.mark.slow
def test_corrections_in_a_browser_make_the_second_run_better(user, tmp_path):
    """The embedder's weights are random, so its zero-shot answers are no better than chance."""
    (photos := tmp_path / "photos").mkdir()
    truth, noise = {f"{at:02}.png": list(COLOURS)[at % 3] for at in range(72)}, np.random.default_rng(0)
    for name, label in truth.items():
        pixels = noise.normal(COLOURS[label] + noise.normal(0, 15, 3), 30, (48, 48, 3))
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(photos / name)
    asked = ["-m", checkpoint("tiny_siglip"), "--precision", "fp32", "--choices", ",".join(COLOURS)]

    def run(*flags):
        """Returns the share that is right, of the rows that were not reviewed."""
        invoke("run", photos, *flags, "--no-spark", "--overwrite", "-o", tmp_path / "out.csv")
        invoke("report", tmp_path / "out.csv", "--order", "teach")
        user.open(tmp_path / "out.html")
        reviewed[:] = reviewed or [name[-6:] for name in user.texts(".name")[:18]]
        others = "".join(f"{name},{label}\n" for name, label in truth.items() if name not in reviewed)
        (tmp_path / "truth.csv").write_text(f"path,label\n{others}")
        return json.loads(invoke("evaluate", tmp_path / "out.csv", "--labels", tmp_path / "truth.csv", "--json"))[
            "accuracy"
        ]

    reviewed = []
    before = run(*asked)
    for name in reviewed:
        is_right = user.row(name).locator(".answer").text_content() == truth[name]
        user.act(name, "Accept") if is_right else user.pick(name, truth[name])
    corrected = list(user.states().values()).count("corrected")
    invoke("learn", photos, *asked, "--labels", user.export(), "-o", tmp_path / "learnt")
    after = run("-m", tmp_path / "learnt")
    assert before < 0.7 and after >= 0.9

    # The question is the same, so the marks stay, and the new answers now agree with them.
    states = user.states()
    assert sorted(states) == sorted(reviewed) and list(states.values()).count("corrected") < corrected
