from collections import Counter

from sparkvlm.review.entries import Entry
from sparkvlm.review.ordering import earliest, ordered


def test_the_rows_that_teach_cover_every_label_with_sure_and_unsure_rows():
    # The rare labels are the confident ones, so the least confident rows have none of them.
    rows = [("common", at / 200) for at in range(100)] + [(name, 0.9 + at / 100) for name in "xy" for at in range(10)]
    entries = [
        Entry.of({"id": at, "answer": name, "confidence": sure, "scores": {name: sure}})
        for at, (name, sure) in enumerate(rows)
    ]
    order = ordered([*entries, Entry.of({"id": -1, "answer": None, "error": "Gone"})], "teach")
    assert sorted(order) == list(range(121)) and order[-1] == 120
    assert Counter(rows[at][0] for at in order[:12]) == {"common": 4, "x": 4, "y": 4}
    assert {0, 99, 100, 109, 110, 119} <= set(order[:12])


def test_most_large_images_go_to_the_first_order():
    assert earliest([range(100), range(99, -1, -1)], 12) == {*range(10), 99, 98}
    assert earliest([[1, 0]], 0) == set()
