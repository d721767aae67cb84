"""Hosts made of Linux namespaces. Each has its own processes, files and address, and no route beyond its network."""

from __future__ import annotations

import glob
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ADDRESSES = {"store": "10.77.0.1", "driver": "10.77.0.2", "worker1": "10.77.0.3", "worker2": "10.77.0.4"}
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/dev", "/sys", "/etc/alternatives", "/etc/java*", "/etc/ld.so.cache")
_ETC = {
    "hosts": "".join(f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **ADDRESSES}.items()),
    "nsswitch.conf": "hosts: files\npasswd: files\ngroup: files\n",
    "passwd": "root:x:0:0::/home:/bin/sh\n",
    "group": "root:x:0:\n",
}


class Host:
    """Its first process waits on a pipe from this one. So however this one ends, the kernel removes the host."""

    def __init__(self, name: str, root: Path, shared: Sequence[Path], variables: Mapping[str, str]) -> None:
        """`root` is a new folder, for its disk. It also sees the system's programs and `shared`, read-only."""
        self.name, self._variables = name, variables
        for folder in "etc", "home", "proc", "tmp":
            (root / folder).mkdir(parents=True)
        for file, text in _ETC.items():
            (root / "etc" / file).write_text(text)
        steps = ["read pid _ </proc/self/stat", f"echo {name} >/proc/sys/kernel/hostname", "ip link set lo up"]
        for path in dict.fromkeys([*(Path(found) for pattern in _SYSTEM for found in glob.glob(pattern)), *shared]):
            inside = root / path.relative_to("/")
            inside.parent.mkdir(parents=True, exist_ok=True)
            inside.mkdir(exist_ok=True) if path.is_dir() else inside.touch()
            steps.append(shlex.join(["mount", "--rbind", "-o", "ro", str(path), str(inside)]))
        steps.append(shlex.join(["mount", "-t", "proc", "proc", f"{root}/proc"]))
        steps.append(f'exec chroot {shlex.quote(str(root))} /bin/bash -c "cd /home; echo $pid; read"')
        namespaces = ("--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--propagation", "private")
        command = ["unshare", *namespaces, "bash", "-ec", "\n".join(steps)]
        self._first: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not (pid := self._first.stdout.readline()):
            raise RuntimeError(f"The namespaces of {name} could not be made.")
        self.pid, self._started = int(pid), list[subprocess.Popen]()

    def start(self, *command: object, variables: Mapping[str, str] | None = None, **streams: Any) -> subprocess.Popen:
        enter = ["nsenter", "--target", self.pid, "--net", "--mount", "--uts", "--ipc", "--pid", "--root", "--wd"]
        variables = {"PATH": os.environ["PATH"], "HOME": "/home", **self._variables, **(variables or {})}
        streams = {"stdin": subprocess.DEVNULL, **streams}
        self._started.append(subprocess.Popen(list(map(str, (*enter, *command))), env=variables, **streams))
        return self._started[-1]

    def ip(self, arguments: str) -> None:
        subprocess.run(["nsenter", "--target", str(self.pid), "--net", "ip", *arguments.split()], check=True)

    def kill(self) -> None:
        """The kernel sends SIGKILL to every process of the host when its first one ends."""
        self._first.stdin.close()
        for process in (*self._started, self._first):
            process.wait()


class Switch:
    """A bridge inside one host, so that this machine's own network is untouched."""

    def __init__(self, host: Host) -> None:
        self._host = host
        host.ip("link add switch type bridge")
        host.ip(f"address add {ADDRESSES[host.name]}/24 dev switch")
        host.ip("link set switch address 02:00:00:00:00:01 up")

    def plug(self, host: Host) -> None:
        address = ADDRESSES[host.name]
        hardware = f"02:00:00:00:00:0{address[-1]}"  # fixed, since others remember it when a host is replaced
        self._host.ip(f"link add {host.name} master switch type veth peer eth0 address {hardware} netns {host.pid}")
        host.ip(f"address add {address}/24 dev eth0")
        host.ip("link set eth0 up")
        self.restore(host)

    def cut(self, host: Host) -> None:
        """Packets are lost both ways, and neither end is told."""
        self._host.ip(f"link set {host.name} nomaster")

    def restore(self, host: Host) -> None:
        self._host.ip(f"link set {host.name} master switch up")

    def unplug(self, host: Host) -> None:
        self._host.ip(f"link delete {host.name}")
