"""Neighbours and groups, on vectors whose right answer is known from how they were made."""

import numpy as np
import pytest

from sparkvlm.jobs.vectors.documents import DocumentDetector
from sparkvlm.jobs.vectors.groups import Closeness, group
from sparkvlm.jobs.vectors.model import VectorSpace
from sparkvlm.jobs.vectors.neighbours import nearest
from tests.vectors import clustered, moved, unit


def kept_rows(vectors, names=None, preference=None, threshold=0.9, **more):
    names = names or [str(row) for row in range(len(vectors))]
    preference = np.full(len(names), np.nan) if preference is None else np.array(preference, float)
    return group(np.array(vectors, np.float32), names, preference, Closeness(threshold, **more)).kept.tolist()


def on_circle(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def test_a_small_tables_neighbours_are_exact():
    vectors, rows = clustered(300), np.arange(0, 300, 2)
    found, scores = nearest(vectors, rows, 5)
    right = vectors[rows].astype(float) @ vectors[rows].T
    assert (found == np.argsort(-right, axis=1)[:, 1:6]).all()
    assert np.abs(scores + np.sort(-right, axis=1)[:, 1:6]).max() < 1e-6


def test_the_trees_find_close_pairs_and_list_each_neighbour_once():
    vectors = clustered(3500)
    vectors[-500:] = moved(vectors[:500], 0.95)
    found, _ = nearest(vectors, np.arange(3500), 5)
    assert (found[:500, 0] == np.arange(3000, 3500)).mean() >= 0.99
    assert all(len({row, *others}) == 6 for row, others in enumerate(found.tolist()))


def test_rows_that_k_means_cannot_split_still_get_neighbours():
    found, scores = nearest(unit(np.ones((3100, 4))), np.arange(3100), 2)
    assert (found != np.arange(3100)[:, None]).all() and scores.min() > 0.999


@pytest.mark.parametrize("margin", [1, 2.5])
def test_a_chain_of_similar_rows_is_not_one_group(margin):
    vectors = on_circle(*range(0, 300, 20))  # 0.94 with the next, and 0.77 with the one after
    kept = kept_rows(vectors, margin=margin)
    assert np.bincount(kept).max() == 3 and len(set(kept)) >= 5


def test_look_alikes_are_not_grouped_but_a_copy_among_them_is():
    crowd = moved(np.repeat(clustered(1), 60, axis=0), 0.98)  # each is 0.96 with every other
    vectors = np.vstack([crowd, moved(crowd[:1], 0.995, seed=5)])
    assert kept_rows(vectors) == [*range(60), 0]
    assert len(set(kept_rows(vectors, margin=1))) < 30


@pytest.mark.parametrize("similarity", [1, 0.999999, 0.99998])
def test_thousands_of_copies_are_one_group_with_their_near_copy(similarity):
    others = clustered(50)
    copies = moved(np.repeat(others[:1], 5000, axis=0), similarity)
    assert kept_rows(np.vstack([others, copies, moved(others[:1], 0.95)])) == [*range(50), *[0] * 5001]


@pytest.mark.parametrize(("others", "count"), [(200, 32), (200, 33), (200, 150), (2600, 1000)])
def test_any_number_of_near_copies_is_one_group(others, count):
    photos = clustered(others)
    spread = np.linspace(0.999, 0.97, count)[:, None]
    copies = [moved(np.repeat(photos[at : at + 1], count, axis=0), spread, seed=at + 1) for at in (0, 1)]
    assert kept_rows(np.vstack([photos, *copies])) == [*range(others), *[0] * count, *[1] * count]


@pytest.mark.parametrize(("others", "similarity"), [(200, 0.97), (1, 0.995), (50, 0.995)])
def test_a_crowd_is_no_group_if_it_is_loose_or_most_of_the_table(others, similarity):
    photos = clustered(others + 1)
    vectors = np.vstack([photos[1:], moved(np.repeat(photos[:1], 60, axis=0), similarity)])
    assert kept_rows(vectors) == [*range(others + 60)]


def test_many_near_copies_of_a_document_are_not_grouped():
    photos = clustered(100)
    vectors = np.vstack([photos, moved(np.repeat(photos[:1], 50, axis=0), 0.995)])
    assert kept_rows(vectors, is_document=DocumentDetector(photos[:1], photos[:1] * 0, 0.9)) == [*range(150)]


def test_the_threshold_holds_and_1_groups_only_copies():
    vectors = on_circle(0, 0, 10, 170) * [[1], [3], [1], [1]]  # the cosine of 10 degrees is 0.985
    assert [kept_rows(vectors, threshold=at) for at in (0.98, 0.99, 1)] == [[0, 0, 0, 3], [0, 0, 2, 3], [0, 0, 2, 3]]


def test_a_document_is_grouped_only_with_its_exact_copies():
    is_document = DocumentDetector(on_circle(0), on_circle(90), 0)  # below 45 degrees
    vectors = on_circle(0, 0, 2, 44, 46, 47.5, 120, 122).astype(np.float32)
    found = group(vectors, [*"abcdefgh"], np.zeros(8), Closeness(0.9, 1, is_document))
    assert found.kept.tolist() == [0, 0, 2, 3, 4, 4, 6, 6] and found.is_document == [True] * 4 + [False] * 4


def test_the_preferred_row_is_kept_and_then_the_shortest_key():
    vectors, names = on_circle(0, 2, 4, 6), ["a (copy).jpg", "b.jpg", "a.jpg", "10.jpg"]
    assert kept_rows(vectors, names) == [2] * 4
    assert kept_rows(vectors, names, [-5, np.nan, np.nan, -5]) == [3] * 4
    found = group(vectors.astype(np.float32), names, np.array([1.0, 0, 0, 0]), Closeness(0.9))
    assert found.sizes.tolist() == [4] * 4
    assert found.similarities == pytest.approx(np.cos(np.radians([0, 2, 4, 6])), abs=1e-6)


def test_the_order_of_the_rows_does_not_matter():
    vectors, names = on_circle(*range(0, 300, 20)), np.array([*"abcdefghijklmno"])
    order = np.random.default_rng(0).permutation(15)
    assert (names[order][kept_rows(vectors[order], [*names[order]])] == names[kept_rows(vectors)][order]).all()


@pytest.mark.parametrize("good", [0, 1, 2])
def test_a_row_with_no_usable_vector_is_alone_and_kept(good):
    vectors = np.array([[0, 0], [0, 0], [np.nan, 1], [np.inf, 1], *[[1, 1]] * good], np.float32)
    found = group(vectors, [*"abcdef"[: 4 + good]], np.zeros(4 + good), Closeness(0.9))
    assert found.kept.tolist() == [0, 1, 2, 3, *[4] * good] and np.isnan(found.similarities[:4]).all()


@pytest.mark.parametrize("values", [(0,), (95,), (float("nan"),), ("0.9",), (0.9, 0.5), (0.9, float("inf"))])
def test_a_bad_threshold_or_margin_is_refused(values):
    with pytest.raises(ValueError, match=["threshold is", "margin must"][len(values) - 1]):
        Closeness(*values)


def test_only_one_models_vectors_are_compared_whatever_their_precision():
    int8, fp32, other = (f"v3 checkpoint={end}" for end in ("a/b%20c@12:int8", "a/b%20c@12:fp32", "a/b%20c@34:int8"))
    assert VectorSpace.of([8], [int8, fp32, None]).recorded[0][:2] == ("a/b c", "12")
    with pytest.raises(ValueError, match="different models: a/b c@12, a/b c@34"):
        VectorSpace.of([8], [int8, f"{other} amends {int8}"])
    with pytest.raises(ValueError, match="vectors of 8 and 16 numbers"):
        VectorSpace.of([8, 16], [None])


def test_a_pipelines_embedder_is_told_by_the_name_in_its_column():
    run = ["v3 checkpoint=parser@12:int8,e5@34:fp32,e5@34:fp32 method=5"]
    assert VectorSpace.of([8], run, "e5").recorded == [("e5", "34", "fp32")]
    with pytest.raises(ValueError, match="does not say which model"):
        VectorSpace.of([8], run).query("a cat", None, None)
