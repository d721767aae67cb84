"""The command on a served model, whose requests show what a run paid for."""

import contextlib
import types

from tests.cli.helpers import written
from tests.mock_server import MODEL, chat_server, completion, recognising
from tests.support import encoded, picture

FILES = [encoded(picture(seed, (56, 56))) for seed in range(60)]
number_of = recognising(FILES)


@contextlib.contextmanager
def numbering():
    """The server answers with a picture's number. Setting `reply` on what this yields changes that."""
    server = types.SimpleNamespace(reply=lambda seen: completion(str(number_of(seen))))
    with chat_server(lambda seen: server.reply(seen)) as mock:
        server.seen, server.flags = mock.seen, ["--endpoint", mock.url, "-m", MODEL, "--request-retries", 0]
        yield server


def photos(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"{number:02}.png").write_bytes(FILES[number])
    return folder


def numbers(path):
    return sorted(int(row["answer"]) for row in written(path))


def contents(folder):
    """Every file under the folder, to show that nothing changed."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
