import numpy as np
import pytest

from sparkvlm.core.errors import RowError
from sparkvlm.engine.sampling import Rules, Sampler

LOGITS = np.log(np.array([0.1, 0.4, 0.2, 0.3], np.float32))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4 / 7, 0, 3 / 7]),  # top-p works on what top-k left
        ({"temperature": 1e-6}, [0, 1, 0, 0]),
        ({"temperature": 0}, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_filtered_distribution(settings, expected):
    sampler = Sampler(np.random.default_rng(0), **settings)
    shares = np.bincount([sampler.pick(LOGITS - 500) for _ in range(4000)], minlength=4) / 4000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


def test_the_penalty_lowers_seen_tokens_of_either_sign_and_skips_images():
    scores = Rules(9, repetition_penalty=2).apply(np.array([4, -4, 4, 4], np.float32), [0, 1, 1, -1], 0)
    assert scores.tolist() == [2, -8, 4, 4]


@pytest.mark.parametrize(("size", "banned"), [(1, [0, 1, 2, 3]), (2, [2, 3]), (3, [2]), (9, [])])
def test_the_ngram_ban(size, banned):
    scores = Rules(9, no_repeat_ngram_size=size).apply(np.zeros(5, np.float32), [0, 1, 2, 1, 3, 0, 1], 0)
    assert np.flatnonzero(np.isinf(scores)).tolist() == banned


def test_banning_everything_is_the_rows_fault():
    with pytest.raises(RowError, match="rule out every"):
        Sampler().pick(Rules(9, ignored_ids=frozenset(range(4))).apply(LOGITS, [], 0))
