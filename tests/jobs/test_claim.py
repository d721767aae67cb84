"""What a job removes from the scratch space as it ends."""

import pytest

from sparkvlm.jobs.claim import Claim


class Names(set):
    mark, drop = set.add, set.discard

    def names(self):
        return sorted(self)

    def close(self):
        assert not self


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        (["000001_0123abcd_step1"], []),  # from an earlier job's late task
        (["000002_0123abcd_claim", "000002_0123abcd_step1"], ["000002_0123abcd_claim", "000002_0123abcd_step1"]),
    ],
)
def test_a_late_file_goes_and_a_newer_jobs_files_stay(meanwhile, left):
    claim = Claim(scratch := Names(), "out")
    with claim.held():
        scratch.update([claim.name("step1"), *meanwhile])
    assert scratch.names() == left
