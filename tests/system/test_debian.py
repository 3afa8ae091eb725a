"""The README's first command, on a fresh clone in a fresh Debian under its own systemd."""

import os
from pathlib import Path

import pytest
from commands import run
from machine import Machine
from testbed.daemon import REPOSITORY
from testbed.grid import Grid

UNWANTED = {"nginx", "haproxy", "prometheus", "clang", "clang-tidy", "python3-pytest"}
SERVICES = """
systemctl list-units --type=service,socket --state=running,listening --plain --no-legend
systemctl list-unit-files --type=service,socket --state=enabled --no-legend
"""


@pytest.fixture(params=os.environ["MACHINES"].split(), ids=os.path.basename)
def machine(request, tmp_path):
    grid = Grid(tmp_path)
    try:
        (node,) = grid.add_nodes(1)
        made = Machine(node, "fresh", Path(request.param).resolve())
        made.wait_booted()
        yield made
    finally:
        grid.close()


def services(machine):
    """Those that run or will at the next boot, but for systemd's own, which start on demand."""
    lines = [line.split()[:2] for line in machine.run(SERVICES).splitlines()]
    return {(name, state) for name, state in lines if not name.startswith(("systemd-", "dbus"))}


@pytest.mark.timeout(1800)
def test_make_deps_demo_passes_installs_little_and_starts_nothing(machine, tmp_path):
    run("git", "bundle", "create", tmp_path / "source", "HEAD", cwd=REPOSITORY)
    with (tmp_path / "source").open("rb") as bundle:
        machine.run("cat >source; git clone -q source hboned", input=None, stdin=bundle)
    before = services(machine)
    assert not machine.succeeds("command -v cc || command -v redis-server")

    printed = machine.run("cd hboned; sudo make deps demo", timeout=1500)
    assert "ok     curl downloads 1 GiB through both daemons" in printed
    installed = set(machine.run("dpkg-query --show --showformat='${Package} '").split())
    assert "redis-server" in installed
    assert not installed & UNWANTED
    assert services(machine) == before
    assert machine.run("ss --no-header --listening --tcp --udp") == ""
