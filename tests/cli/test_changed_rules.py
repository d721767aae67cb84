"""A resume is refused only where a release has changed the rule that made the output."""

import pytest

from sparkvlm.backends.cascade.descriptor import Agreement, ModelCascade
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.core.options import Loading
from sparkvlm.jobs.config import JobConfig
from tests.cli.helpers import outcome
from tests.support import checkpoint, picture


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "flags", "is_refused"),
    [("tiny_siglip", ["--multi-label"], True), ("tiny_siglip", [], False), ("tiny_clip", ["--multi-label"], False)],
)
def test_only_siglips_earlier_multi_label_output_is_not_resumed(tmp_path, monkeypatch, family, flags, is_refused):
    picture().save(tmp_path / "a.png")
    model = ["-m", checkpoint(family), "--precision", "fp32", "--choices", "a,b", *flags]
    run = ["run", tmp_path / "a.png", "-o", tmp_path / "out", *model, "--resume", "--no-spark"]
    with monkeypatch.context() as patch:  # which gives the fingerprint that earlier releases wrote
        patch.delattr(LocalModel, "task_settings")
        assert outcome(*run)[0] == 0
    status, said = outcome(*run)
    assert bool(status) == ("differ from this run in their settings" in said) == is_refused


@pytest.mark.parametrize(
    ("families", "has_changed"),
    [(("tiny_siglip", "qwen2vl"), True), (("tiny_clip", "tiny_siglip"), True), (("tiny_clip", "qwen2vl"), False)],
)
def test_a_cascades_settings_record_the_rule_of_either_model(monkeypatch, families, has_changed):
    first, second = (LocalModel.named(checkpoint(family), Loading(), None) for family in families)
    asked = {"choices": ["a", "b"], "multi_label": True}
    cascade = ModelCascade.of(first, {}, second, asked, Agreement())
    config = JobConfig(cascade, cascade.task(asked), False, (), ())
    now = config.settings({})
    monkeypatch.delattr(LocalModel, "task_settings")
    assert (config.settings({}) != now) == has_changed
