"""Spark standalone with two workers, an S3 server, and the faults that strike the workers."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hosts import ADDRESSES, Host, Switch
from install import REPOSITORY

HERE = Path(__file__).resolve().parent
_TIMEOUT = 30  # seconds of silence after which Spark gives a host up; its defaults are 60 and 120
_KEY, _SECRET, _S3 = "sparkvlm", "not-a-secret", "http://store:8333"
_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # short-lived JVMs start sooner with these
_SETTINGS = {
    "spark.master": "spark://driver:7077",
    "spark.executor.memory": "1g",
    "spark.executor.extraJavaOptions": _JAVA,
    "spark.driver.extraJavaOptions": _JAVA,
    "spark.ui.showConsoleProgress": "false",
    "spark.ui.enabled": "false",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.cores.max": "2",
    "spark.network.timeout": f"{_TIMEOUT}s",
    "spark.network.timeoutInterval": "5s",
    "spark.files.io.connectionTimeout": "600s",  # the whole archive must arrive within it
    "spark.executor.heartbeatInterval": "5s",
    "spark.worker.timeout": str(_TIMEOUT),
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.hadoop.fs.s3a.endpoint": _S3,
    "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
    "spark.hadoop.fs.s3a.path.style.access": "true",
    "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "spark.hadoop.fs.s3a.access.key": _KEY,
    "spark.hadoop.fs.s3a.secret.key": _SECRET,
}
_VARIABLES = {
    "AWS_ACCESS_KEY_ID": _KEY,
    "AWS_SECRET_ACCESS_KEY": _SECRET,
    "AWS_ENDPOINT_URL": _S3,
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LANG": "C.UTF-8",
    "SPARK_DAEMON_JAVA_OPTS": _JAVA,
}


class Cluster(contextlib.AbstractContextManager):
    """Only the driver sees `drivers_files`. Spark and the Python environment are installed on the workers too."""

    def __init__(
        self, spark: Path, environment: Path, seaweedfs: Path, drivers_files: Sequence[Path], logs: Path
    ) -> None:
        self._spark, self._seaweedfs, self._drivers_files, self._logs = spark, seaweedfs, drivers_files, logs
        self._installed = [spark, environment]
        self._disks = Path(tempfile.mkdtemp(prefix="sparkvlm-cluster-"))
        self._hosts: dict[str, Host] = {}
        self._striking = threading.Lock()
        self.faults: list[str] = []  # those that have struck

    def start(self) -> None:
        store = self._host("store", [self._seaweedfs, REPOSITORY])
        self._switch = Switch(store)
        keys = {"accessKey": _KEY, "secretKey": _SECRET}
        users = json.dumps({"identities": [{"name": _KEY, "credentials": [keys], "actions": ["Admin"]}]})
        store.start("tee", "s3.json", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL).communicate(users.encode())
        flags = "-ip=store -dir=/home -s3 -s3.config=s3.json -master.telemetry=false -master.volumeSizeLimitMB=256"
        store.start(self._seaweedfs / "bin/weed", "server", *flags.split(), "-volume.max=64", **self._log("store"))
        pipes = {**self._log("tripwire"), "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        image = REPOSITORY / "examples/more/horse.png"
        tripwire = store.start(_python(), HERE / "tripwire.py", image, text=True, **pipes)
        threading.Thread(target=self._strike, args=(tripwire,), daemon=True).start()

        self.driver = self._host("driver", [*self._installed, REPOSITORY, *self._drivers_files])
        self._switch.plug(self.driver)
        self._daemon(self.driver, "master.Master")
        self._start_worker("worker1")
        self._start_worker("worker2")

    def settle(self) -> None:
        """Wait until a fault is over."""
        with self._striking:
            pass

    def __exit__(self, *_: object) -> None:
        with self._striking:
            for host in self._hosts.values():
                host.kill()
        for log in self._disks.glob("worker*/home/work/*/*/stderr"):
            shutil.copyfile(log, self._logs / f"executor-{log.parts[-3]}-{log.parts[-2]}.log")
        shutil.rmtree(self._disks)

    def _host(self, name: str, shared: Sequence[Path]) -> Host:
        root = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._disks))
        (root / "conf").mkdir()
        (root / "conf/spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in _SETTINGS.items()))
        spark = {"SPARK_HOME": f"{self._spark}/pyspark", "SPARK_CONF_DIR": "/conf", "PYTHONPATH": str(self._spark)}
        variables = {**_VARIABLES, **spark, "SPARK_LOCAL_IP": ADDRESSES[name]}
        self._hosts[name] = Host(name, root, [Path(sys.base_prefix), *shared], variables)
        return self._hosts[name]

    def _start_worker(self, name: str) -> None:
        self._switch.plug(host := self._host(name, self._installed))
        self._daemon(host, "worker.Worker", "--cores", "1", "--work-dir", "/home/work", _SETTINGS["spark.master"])

    def _daemon(self, host: Host, kind: str, *arguments: str) -> None:
        launcher, settings = self._spark / "pyspark/bin/spark-class", ("--properties-file", "/conf/spark-defaults.conf")
        command = (launcher, f"org.apache.spark.deploy.{kind}", "--host", host.name, *settings, *arguments)
        host.start(*command, **self._log(host.name))

    def _strike(self, tripwire: Any) -> None:
        for line in tripwire.stdout:
            fault, address = line.split()
            host = next(host for name, host in self._hosts.items() if ADDRESSES[name] == address)
            with self._striking:
                print(f"  {fault} {host.name}", flush=True)
                self._switch.cut(host)
                self.faults.append(fault)
                print(file=tripwire.stdin, flush=True)
                if fault == "kill":  # and a new host, with an empty disk, takes its address
                    self._switch.unplug(host)
                    host.kill()
                    self._start_worker(host.name)
                else:  # its task lives on, and comes back after Spark has given it to the other host
                    time.sleep(_TIMEOUT + 15)
                    self._switch.restore(host)

    def _log(self, name: str) -> dict[str, Any]:
        return dict.fromkeys(("stdout", "stderr"), (self._logs / f"{name}.log").open("a"))


def _python() -> Path:
    return Path(sys.base_prefix) / "bin/python3"
