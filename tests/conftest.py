import contextlib
import functools
import os
import sys
import tempfile
from importlib import metadata

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, AWS_EC2_METADATA_DISABLED="true")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1")
QUICK_JVM = [
    # The tests' JVMs live too briefly to repay the optimising compiler. Without it, the code cache is too small.
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
    "-XX:+UseSerialGC -XX:MetaspaceSize=400m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
    # Hadoop starts a chmod for each file that it writes.
    "-XX:+UseTransparentHugePages -Djdk.lang.Process.launchMechanism=vfork" if sys.platform == "linux" else "",
]
os.environ.setdefault("JAVA_TOOL_OPTIONS", " ".join(QUICK_JVM))
pytest.register_assert_rewrite("tests.support", "tests.cli.helpers", "tests.spark.nights", "tests.spark.mishaps")


@pytest.fixture(scope="session", autouse=True)
def _fresh_cache():
    """Every run converts anew, so that no test passes on a bundle from older code."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARKVLM_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    import sparkvlm
    from tests.spark.helpers import MANY_QUERIES

    settings = {
        "spark.task.cpus": 1,
        "spark.sql.shuffle.partitions": 2,
        **MANY_QUERIES,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": tmp_path_factory.mktemp("my warehouse"),
    }
    session = sparkvlm.start(memory="1G", master="local[2]", params=settings)
    yield session
    session.stop()


@pytest.fixture
def on_spark(spark, monkeypatch):
    """The command's flags for Spark. It is lent the tests' session, which spares it a JVM of its own."""
    monkeypatch.setattr("sparkvlm.spark.writing.command.session", lambda **_: contextlib.nullcontext(spark))
    return []


@pytest.fixture(params=["spark", "in_process"])
def mode(request):
    return request.getfixturevalue("on_spark") if request.param == "spark" else ["--no-spark"]


@functools.cache
def withheld(name):
    """Whether the hub answers that it will not serve the model, as a mirror may. Other faults fail the test."""
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(name, allow_patterns=["config.json"])
    except OSError as error:
        reply = getattr(error.__cause__ or error, "response", None)
        return reply is not None and reply.status_code in (403, 404)
    return False


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        mode = item.callspec.params.get("mode") if hasattr(item, "callspec") else None
        if "spark" in item.fixturenames or mode == "spark":
            item.add_marker("spark")


def pytest_runtest_setup(item):
    from tests.support import ALL_TESTS

    for mark in item.iter_markers("only_on"):
        if not (ALL_TESTS or metadata.version("pyspark").startswith(f"{mark.args[0]}.")):
            pytest.skip("runs in the other Spark's environment")
    for mark in item.iter_markers("real_weights"):
        for name in filter(withheld, mark.args):
            pytest.skip(f"the hub does not serve {name} here")
