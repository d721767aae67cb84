"""The cache of prompt prefixes takes its whole budget only in a job that needs it."""

from sparkvlm.engine.reuse import GrowingCache


def hits(cache, keys, size=10):
    found = 0
    for key in keys:
        found += cache.get(key) is not None
        cache.put(key, key, size)
    return found


def limited(most_bytes):
    cache = GrowingCache()
    cache.limit(most_bytes)
    return cache


def test_images_that_come_once_fill_an_eighth_and_the_shared_prompt_stays():
    cache = limited(800)
    assert hits(cache, [key for image in range(500) for key in ("prompt", image)]) == 499
    assert cache.bytes == 100


def test_images_that_come_back_get_the_whole_budget():
    cache = limited(800)
    hits(cache, [*range(80)] * 2)
    assert hits(cache, range(80)) == 80
    hits(cache, range(500))
    assert cache.bytes == 800


def test_images_that_come_back_too_late_for_any_budget_do_not():
    cache = limited(800)
    hits(cache, [*range(200)] * 2)
    assert cache.bytes == 100


def test_a_large_image_stays_for_its_next_question():
    assert hits(limited(800), ["prompt", "image"] * 3, size=400) == 4
