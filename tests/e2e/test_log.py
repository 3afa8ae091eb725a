"""The daemon's stdout, when nobody reads it and when somebody does."""

import ctypes
import fcntl
import json
import os
import re
import signal
import subprocess
from concurrent import futures
from pathlib import Path

import pytest
from testbed import apps
from testbed.waiting import wait_until


@pytest.fixture
def piped(grid):
    """Two pods of a daemon that logs every frame to a small pipe, read up to its "ready"."""
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    node.settings["logLevel"] = "trace"
    daemon = node.launch(node.config(), stdout=subprocess.PIPE, pipesize=4096)
    with daemon.process.stdout as pipe:
        assert any(json.loads(line)["message"] == "ready" for line in pipe)
        yield daemon, pipe, lambda: client.connect(server.ip, 8080)


def fill_the_pipe(pipe, connect):
    """Makes many times the lines that the pipe holds, and returns the connection."""
    flow = connect()
    for _ in range(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 32):
        apps.assert_echoes(flow)
    return flow


def test_a_blocked_stdout_stalls_neither_traffic_nor_the_exit(piped):
    daemon, pipe, connect = piped
    fill_the_pipe(pipe, connect).close()
    apps.assert_echoes(connect()).close()
    daemon.stop()


def test_lines_that_waited_arrive_whole(piped):
    _, pipe, connect = piped
    fill_the_pipe(pipe, connect).close()
    assert any(json.loads(line)["message"] == "connection complete" for line in pipe)


def test_a_reader_that_leaves_ends_nothing(piped):
    daemon, pipe, connect = piped
    pipe.close()
    for _ in range(20):
        apps.assert_echoes(connect()).close()
    daemon.stop()


def test_no_socket_takes_the_place_of_a_missing_stdout(grid):
    (node,) = grid.add_nodes(1)
    node.settings["adminAddress"] = "localhost:15000"
    daemon = node.launch(node.config(), wrapper=["/bin/sh", "-c", 'exec "$@" >&-', "-"])
    wait_until(lambda: node.socket().connect_ex(("127.0.0.1", 15000)) == 0, "the admin port")
    assert os.readlink(f"/proc/{daemon.pid}/fd/1") == "/dev/null"


def test_plain_lines_keep_odd_text_on_one_line(grid):
    (node,) = grid.add_nodes(1)
    node.settings["logFormat"] = "plain"
    daemon = node.start()
    daemon.reload({"a\nb\tc\x1b[2J": 1})
    (line,) = (line for line in daemon.log_path.read_text().splitlines() if "unknown key" in line)
    time, level, target, _, fields = line.split("\t")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", time)
    assert (level, target) == ("error", "config")
    assert r"unknown key \"a\nb\tc\u001B[2J\"" in fields


def test_find_waits_for_lines_however_late_they_are_written(grid):
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    (node,) = grid.add_nodes(1)
    daemon = node.start()
    names = Path(f"/proc/{daemon.pid}").glob("task/*/comm")
    (writer,) = (int(name.parent.name) for name in names if name.read_text() == "log\n")
    with futures.ThreadPoolExecutor() as pool:
        assert ptrace(seize, writer, 0, 0) == ptrace(interrupt, writer, 0, 0) == 0
        os.waitpid(writer, any_thread)
        daemon.signal(signal.SIGHUP)
        finding = pool.submit(daemon.find, re.compile("reload"))
        futures.wait([finding], timeout=0.5)
        assert ptrace(detach, writer, 0, 0) == 0
        assert len(finding.result()) == 1
