import subprocess
import sys

import pytest

from tests.support import ROOT, child_environment

pytestmark = pytest.mark.spark
PROGRAM = """
import sys, time, sparkvlm
sys.path.append(sys.argv[1])
from pyspark.sql import functions as F
from tests.spark.helpers import generated, images

spark = sparkvlm.start(params={"spark.ui.showConsoleProgress": "false"})
rows = spark.range(500, numPartitions=1).select(F.lit(images(1)[0]).alias("content"), F.lit("What?").alias("text"))
rows.select(generated()).show(2)
time.sleep(2)
spark._jvm.System.err.println("A real fault")
time.sleep(1)
"""


def errors_of(code, **environment):
    args = [sys.executable, "-W", "ignore", "-c", code, str(ROOT)]
    return subprocess.run(args, capture_output=True, text=True, env=child_environment(**environment)).stderr


@pytest.mark.only_on(4)
def test_a_normal_run_prints_nothing_but_real_faults():
    asked_for = ("Converting", "Picked up JAVA_TOOL_OPTIONS")
    assert [line for line in errors_of(PROGRAM).splitlines() if not line.startswith(asked_for)] == ["A real fault"]


def test_javas_reason_for_not_starting_is_shown():
    assert "Invalid maximum heap size" in errors_of("import sparkvlm; sparkvlm.start(memory='lots')")
