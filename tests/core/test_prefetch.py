from hypothesis import given
from hypothesis import strategies as st

from sparkvlm.core.prefetch import map_ahead, map_grouped


@given(st.lists(st.lists(st.integers(), max_size=3)))
def test_each_group_gets_its_own_results(groups):
    found = map_grouped(lambda items: map_ahead(str, items, 3), enumerate(groups))
    assert list(found) == [(at, list(map(str, group))) for at, group in enumerate(groups)]


def test_rare_items_hold_few_groups_back_and_none_start_no_work():
    read = []
    groups = ((read.append(at) or at, [at] * (at % 5000 == 0)) for at in range(20_000))
    for at, results in map_grouped(lambda items: map_ahead(str, items, 8), groups):
        assert len(read) - at <= 2048 and results == [str(at)] * (at % 5000 == 0)
    assert at == 19_999 and list(map_grouped(None, [("a", [])])) == [("a", [])]
