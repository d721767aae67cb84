import pytest

from tests.cli.served import numbering


@pytest.fixture
def server():
    with numbering() as made:
        yield made
