import itertools

import numpy as np
import pytest

from sparkvlm.core.decoding import CacheRule, CacheShape, Feed
from sparkvlm.core.errors import RowError
from sparkvlm.engine.reuse import LruCache
from sparkvlm.engine.sampling import Rules, Sampler
from sparkvlm.engine.scheduler import Scheduler, SequenceGroup
from sparkvlm.engine.search import decode
from sparkvlm.engine.sequence import Cache, Sequence


class FakeBatch:
    """Its logits are its inputs."""

    def __init__(self, size):
        self.free, self.steps = list(range(size)), []

    def reserve(self, count, capacity):
        return [self.free.pop() for _ in range(count)] if count <= len(self.free) else None

    def release(self, slot):
        self.free.append(slot)

    def run(self, feeds):
        self.steps.append(len(feeds))
        return [feed.inputs["embeds"][-feed.keep :] for feed in feeds]


def group(name, steps, fault=None):
    def start(slots):
        for _ in range(steps):
            (logits,) = yield [Feed(slots[0], 0, {"embeds": [name]})]
            assert logits == [name]
        if fault:
            raise fault
        return name

    return SequenceGroup(1, 1, start, lambda error: error.kind)


def test_rows_take_over_slots_and_come_back_in_order():
    batch = FakeBatch(2)
    assert list(Scheduler(batch).run(map(group, "abcd", [6, 2, 2, 2]))) == list("abcd")
    assert batch.steps == [2] * 6
    assert len(batch.free) == 2


def test_a_rows_fault_is_data_and_the_engines_is_not():
    groups = [group("a", 2), group("b", 1, RowError("bad", "")), SequenceGroup.done("c"), group("d", 1)]
    assert list(Scheduler(FakeBatch(2)).run(groups)) == ["a", "bad", "c", "d"]
    with pytest.raises(OSError, match="engine"):
        list(Scheduler(FakeBatch(2)).run([group("a", 1, OSError("engine"))]))


def test_an_endless_input_is_read_only_so_far():
    counter = itertools.count()
    groups = itertools.chain([group("slow", 5)], map(SequenceGroup.done, counter))
    assert next(Scheduler(FakeBatch(2)).run(groups)) == "slow"
    assert next(counter) < 2000


@pytest.mark.parametrize(("guess", "steps"), [(False, 12), (True, 5)])
def test_right_guesses_save_steps(guess, steps):
    class Counting:
        """Head j predicts the token plus j + 1, except that the fourth is always wrong."""

        token_ids, prefix_boundaries = (0,), ()

        def inputs(self, tokens, start, stop):
            return {"embeds": np.eye(20)[[[token + 1, token + 2, token + 3, 0] for token in tokens[start:stop]]]}

    batch = FakeBatch(1)
    sequence = Sequence(Cache(batch, CacheShape(0, 0, 0), CacheRule(), LruCache()), 0, Counting())

    def start(slots):
        return (yield from decode(sequence, (yield from sequence.prefill()), Rules(12), Sampler(), 20, guess))

    (outcome,) = Scheduler(batch).run([SequenceGroup(1, 1, start, None)])
    assert (outcome.token_ids, len(batch.steps)) == (list(range(1, 13)), steps)


def test_what_is_kept_for_reuse_is_capped_in_bytes():
    recent = LruCache()
    recent.limit(10)
    for key in "abac":
        recent.get(key) or recent.put(key, key, 4)
    recent.put("huge", "huge", 11)
    assert [recent.get(key) for key in ("a", "b", "c", "huge")] == ["a", None, "c", None]


def test_the_first_answers_do_not_wait_for_a_full_batch():
    def long_prompt(slots):
        started.append(slots)
        yield [Feed(slots[0], 0, {"embeds": [0] * 99})]
        yield [Feed(slots[0], 0, {"embeds": [0]})]

    started, batch = [], FakeBatch(32)
    results = Scheduler(batch).run([SequenceGroup(1, 1, long_prompt, None)] * 40)
    assert len(list(itertools.islice(results, 6))) == 6
    assert len(started) == 8
    assert (len(list(results)), batch.steps[-1]) == (34, 32)
