"""Text embedders against sentence-transformers, whose vectors tests/data/make_text_embedders.py wrote."""

import json
import shutil
from fnmatch import fnmatch

import numpy as np
import pytest

import sparkvlm
from sparkvlm import Request
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.source import Source
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.options import Loading
from sparkvlm.models.assets import Assets
from sparkvlm.models.tokenizer import SentenceTokenizer
from tests.support import E5, ENGINES, MINILM, checkpoint, edited_checkpoint, picture, reference, tiny

BERT = "tiny_bert"
TEXTS, VARIANTS = reference(BERT)["texts"], reference(BERT)["variants"]
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"


def vectors(model, texts=TEXTS, **options):
    return np.array([result.embedding for result in model.embed(texts, on_error="fail", **options)])


def expected(name, file="vectors.npz"):
    with np.load(checkpoint(BERT).parent / file) as arrays:
        return pytest.approx(arrays[name], abs=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_role_and_prefix_matches_the_reference(engine):
    model = tiny(BERT, engine)
    assert vectors(model) == expected("mean")
    assert vectors(model, embed_as="query") == expected("query")
    assert vectors(model, text_prefix="") == expected("bare")
    assert vectors(model, text_prefix="Own ") == expected("own")
    assert vectors(model, [reference(BERT)["special"]]) == expected("special")
    assert (vectors(model, TEXTS[::-1], batch_size=2)[::-1] == vectors(model)).all()


@pytest.mark.parametrize("name", VARIANTS)
def test_the_checkpoints_settings_are_honoured(name, tmp_path):
    file, changes = VARIANTS[name]
    assert vectors(sparkvlm.load(edited_checkpoint(BERT, tmp_path, file, **changes), threads=1)) == expected(name)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.real_weights(name)) for name in (MINILM, E5, MULTILINGUAL)]
)
def test_published_models_match_the_reference(name, engine):
    model = sparkvlm.load(name, engine=engine)
    assert model.precision == "fp32"
    for role in "document", "query":
        assert vectors(model, embed_as=role) == expected(f"{name.partition('/')[2]}.{role}", "published.npz")


@pytest.mark.parametrize("engine", ENGINES)
def test_int8_stays_close(engine):
    assert (vectors(tiny(BERT, engine, "int8")) * vectors(tiny(BERT))).sum(axis=1).min() > 0.995


def test_a_text_is_cut_at_the_limit():
    texts = ["a " * count for count in (62, 63, 500)]
    fits, over, long = tiny(BERT).embed(texts, text_prefix="")
    assert [(row.finish_reason, row.prompt_tokens) for row in (fits, over)] == [("stop", 64), ("length", 64)]
    assert fits.embedding == over.embedding == long.embedding
    assert next(tiny(BERT).embed(texts)).finish_reason == "length"
    assert tiny(BERT).count_tokens("a a") == 6


def test_a_unigram_vocabulary_does_not_match_its_special_tokens(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "\u2581", *"[SEP]"]
    spec = Assets(checkpoint(BERT)).json("tokenizer.json")
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always", "split": True}
    model = {"type": "Unigram", "unk_id": 1, "vocab": [[piece, -1.0] for piece in pieces]}
    changes = {"model": model, "pre_tokenizer": spaces, "added_tokens": spec["added_tokens"][:4], "decoder": None}
    tokenizer = SentenceTokenizer(Assets(edited_checkpoint(BERT, tmp_path, "tokenizer.json", **changes)))
    assert tokenizer.encode("[SEP]") == [2, 4, 5, 6, 7, 8, 9, 3]


def test_a_bad_row_fails_alone():
    rows = [
        (Request(None, [picture()]), "bad_prompt"),
        (Request("a", [picture()]), "bad_prompt"),
        (Request("a", choices=["b"]), "bad_choices"),
        (" ", "empty_prompt"),
        ("\u732b \U0001f408", "bad_prompt"),
        ("a" * 11, "prompt_too_long"),
        ("a \ud800", None),
    ]
    results = list(tiny(BERT).embed([row for row, _ in rows], max_prompt_chars=10))
    assert [result.error_kind for result in results] == [kind for _, kind in rows]
    assert "embeds only texts" in results[0].error


@pytest.mark.parametrize(
    ("family", "options", "said"),
    [
        (BERT, {"choices": ["a"]}, "choices has no effect"),
        (BERT, {"image_detail": "low"}, "image_detail is for images"),
        (BERT, {"embed_as": "passage"}, "one of document, query"),
        (BERT, {"embed_as": "query", "text_prefix": "a"}, "Set only one"),
        ("tiny_clip", {"embed_as": "query"}, "embed_as is for a text embedder"),
        ("tiny_clip", {"text_prefix": "a"}, "text_prefix is for a text embedder"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(family, options, said):
    with pytest.raises(ValueError, match=said):
        tiny(family).embed(["a"], **options)


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        ("config.json", {"model_type": "mpnet"}, "unknown model_type 'mpnet'.*bert"),
        ("config.json", {"position_embedding_type": "alibi"}, "position_embedding_type='alibi'"),
        ("config.json", {"vocab_size": 9}, "vocab_size is 9"),
        (POOLING, {"pooling_mode": "lasttoken"}, "'lasttoken'.*one of: mean, cls, max"),
        (POOLING, {"pooling_mode_cls_token": True}, r"'mean\+cls'"),
        (POOLING, {"include_prompt": False}, "include_prompt=False"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused(file, changes, said, tmp_path):
    with pytest.raises(CheckpointError, match=said):
        sparkvlm.load(edited_checkpoint(BERT, tmp_path, file, **changes))


def test_other_modules_and_missing_ones_are_refused(tmp_path):
    folder = edited_checkpoint(BERT, tmp_path)
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(CheckpointError, match=f"no {POOLING}"):
        sparkvlm.load(folder)
    dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    (folder / "modules.json").write_text(json.dumps([*Assets(folder).modules()[:2], dense]))
    with pytest.raises(CheckpointError, match="modules Transformer, Pooling, Dense"):
        sparkvlm.load(folder)
    (folder / "modules.json").unlink()
    with pytest.raises(CheckpointError, match="plain BERT"):
        sparkvlm.load(folder)


def test_a_pooling_config_outside_the_checkpoint_is_not_read(tmp_path):
    folder = edited_checkpoint(BERT, tmp_path / "model")
    shutil.move(folder / "1_Pooling", tmp_path)
    (folder / "modules.json").write_text((folder / "modules.json").read_text().replace("1_Pooling", "../1_Pooling"))
    with pytest.raises(CheckpointError, match="how its tokens are pooled"):
        sparkvlm.load(folder)


def test_e5_is_known_by_its_name_which_then_counts_in_the_fingerprint(tmp_path):
    e5, other = (edited_checkpoint(BERT, tmp_path / name, PROMPTS, prompts={}) for name in ("e5-small-v2", "other"))
    model = sparkvlm.load(e5, threads=1)
    for role, prefix in ("document", "passage: "), ("query", "query: "):
        assert (vectors(model, embed_as=role) == vectors(tiny(BERT), text_prefix=prefix)).all()
    assert vectors(sparkvlm.load(other, threads=1), embed_as="query") == expected("bare")
    assert [bool(LocalModel.named(folder, Loading(), None).settings()) for folder in (e5, other)] == [True, False]


def test_the_hub_is_asked_for_the_modules_even_if_an_older_release_cached_the_rest(tmp_path, monkeypatch):
    def download(name, revision, allow_patterns):
        for path in filter(lambda path: path.is_file(), checkpoint(BERT).rglob("*")):
            relative = path.relative_to(checkpoint(BERT))
            if any(fnmatch(relative.as_posix(), pattern) for pattern in allow_patterns):
                (tmp_path / relative).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, tmp_path / relative)
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for path in Assets(Source.resolve("tests/bert").folder).sentence_files().values():
        path.unlink()
    assert vectors(sparkvlm.load("tests/bert", threads=1)) == expected("mean")


def test_another_familys_bundle_leaves_these_files_out(tmp_path):
    folder = shutil.copytree(checkpoint("tiny_clip"), tmp_path / "clip")
    for name in "modules.json", PROMPTS:
        shutil.copyfile(checkpoint(BERT) / name, folder / name)
    with_them, without = (Source.resolve(path).bundle("fp32").manifest for path in (folder, checkpoint("tiny_clip")))
    assert (with_them.files, with_them.revision) == (without.files, without.revision)


def test_a_prompt_is_refused_and_never_gets_an_empty_answer():
    with pytest.raises(ValueError, match="writes no text"):
        tiny(BERT).generate(["What is this?"])
