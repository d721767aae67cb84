from sparkvlm.review.entries import Entry
from sparkvlm.review.ordering import earliest, ordered


def test_the_rows_that_teach_are_typical_of_every_label_and_not_the_least_confident():
    # Each label has a crowd of confident rows, a few unsure ones, and one that is very confident.
    rows = [(name, sure) for name in "abc" for sure in [0.4, 0.41, 0.42, *(0.9 + at / 1e3 for at in range(30)), 0.999]]
    entries = [
        Entry.of({"id": at, "answer": name, "scores": {**dict.fromkeys("abc", (1 - sure) / 2), name: sure}})
        for at, (name, sure) in enumerate(rows)
    ]
    order = ordered([*entries, Entry.of({"id": -1, "answer": None, "error": "Gone"})], "teach")
    assert sorted(order) == list(range(103)) and order[-1] == 102
    assert {rows[at][0] for at in order[:4] if 0.9 <= rows[at][1] < 0.95} == set("abc")


def test_without_choices_they_mix_sure_unsure_and_random_rows():
    order = ordered([Entry.of({"id": at, "answer": "a", "confidence": at / 101}) for at in range(101)], "teach")
    assert sorted(order) == list(range(101)) and {0, 1, 99, 100} < set(order[:8])


def test_most_large_images_go_to_the_first_order():
    assert earliest([range(100), range(99, -1, -1)], 12) == {*range(10), 99, 98}
    assert earliest([[1, 0]], 0) == set()
