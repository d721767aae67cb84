"""Python's own rules for Windows paths stand in for Windows."""

import ntpath
import types
from pathlib import PureWindowsPath

import pytest

from sparkvlm.images import sources
from sparkvlm.jobs import storage


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    for module in sources, storage:
        monkeypatch.setattr(module, "os", types.SimpleNamespace(name="nt", sep="\\", path=ntpath))


def test_a_stores_path_can_be_split_at_slashes():
    assert storage.ArrowFolder(r"D:\jobs\out.parquet").path("a=b/c") == "D:/jobs/out.parquet/a=b/c"
    assert storage.open_location(r"\\server\share\out")[1] == "//server/share/out"


def test_sparks_names_for_local_files():
    assert sources.file_uri(PureWindowsPath(r"C:\my photos\a.jpg")) == "file:/C:/my photos/a.jpg"
    for name in "file:/C:/my photos/a.jpg", "file:///C:/my%20photos/a.jpg":
        assert sources.local_path(name) == "C:/my photos/a.jpg"


def test_a_folder_on_another_drive_may_be_read():
    assert {"D:\\", "\\\\server\\share\\"} <= set(sources.drives_of([r"D:\photos\a.jpg", r"\\server\share\b.jpg"]))
