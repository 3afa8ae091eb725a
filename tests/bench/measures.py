"""What is measured. Each measure runs a load over a Route and yields (figure, value) pairs."""

import array
import contextlib
import ctypes
import itertools
import json
import mmap
import os
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from columns import ECHO_PORT, SINK_PORT
from testbed.apps import assert_echoes
from testbed.daemon import family
from testbed.waiting import wait_until

PACED_WARM_UP_S = 0.25  # as in load/paced.c
BULK_LEAD_S = 0.1
_libc = ctypes.CDLL(None)


class Figure(NamedTuple):
    name: str
    unit: str
    more_is_better: bool


def cpu_seconds(route):
    """User and system time of all the proxies so far."""
    total = 0.0
    for pid in itertools.chain(*map(family, route.pids)):
        clock = ctypes.c_int()
        if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
            raise ProcessLookupError(f"proxy {pid} has ended")
        total += time.clock_gettime(clock.value)
    return total


def worker_seconds(pid):
    """The processor time so far of each of a proxy's workers, always in one order."""
    threads = (path for member in family(pid) for path in Path(f"/proc/{member}/task").iterdir())
    workers = sorted(path for path in threads if "worker" in (path / "comm").read_text())
    return [int((path / "schedstat").read_text().split()[0]) / 1e9 for path in workers]


def resident_bytes(pid):
    """Of all of a proxy's processes. A page that several of them map counts once."""
    present, frame = 1 << 63, (1 << 55) - 1
    frames = set()
    for member in family(pid):
        maps = Path(f"/proc/{member}/smaps").read_text()
        with open(f"/proc/{member}/pagemap", "rb") as table:
            for *ends, rss in re.findall(r"^(\w+)-(\w+) .*?^Rss: +(\d+)", maps, re.M | re.S):
                first, last = (int(end, 16) // mmap.PAGESIZE for end in ends)
                entries = (
                    os.pread(table.fileno(), 8 * (last - first), 8 * first) if int(rss) else b""
                )
                frames.update(e & frame for e in array.array("Q", entries) if e & present)
    return len(frames) * mmap.PAGESIZE


def settle(route):
    """Waits until the proxies have finished what an earlier load left them."""

    def is_quiet():
        before = cpu_seconds(route)
        time.sleep(0.02)
        return cpu_seconds(route) - before < 0.0004

    wait_until(is_quiet, "the proxies to go idle")


@contextlib.contextmanager
def running(pod, *command):
    """Enters once the load program has said that it is under way."""
    with pod.popen(*command, stdout=subprocess.PIPE) as process:
        try:
            if not process.stdout.readline():
                raise subprocess.CalledProcessError(process.wait(), process.args)
            yield process
            if process.poll():
                raise subprocess.CalledProcessError(process.returncode, process.args)
        finally:
            process.kill()


def run_load(route, options, mode, port, flows):
    """The load generator's report, with the proxies' CPU time as "cpu_s"."""
    with running(route.client, options.load, mode, route.ip, port, flows, options.seconds) as load:
        before = cpu_seconds(route)
        report = load.stdout.readline()
        cpu_s = cpu_seconds(route) - before
        load.wait()
    return {**json.loads(report), "cpu_s": cpu_s}


def memory(route, options):
    """Resident memory of the larger proxy. It must come first, before load has grown the heaps."""
    if not route.pids:
        return
    idle = max(map(resident_bytes, route.pids))
    yield Figure("idle proxy", "MiB", False), idle / 2**20
    # What the first connection touches, such as library code, is not a cost of each flow.
    route.client.run(options.load, "echo", route.ip, ECHO_PORT)
    before = list(map(resident_bytes, route.pids))
    flows = options.idle_flows
    with running(route.client, options.load, "hold", route.ip, ECHO_PORT, flows):
        settle(route)
        growth = max(resident_bytes(pid) - start for pid, start in zip(route.pids, before))
    yield Figure(f"memory per idle flow, at {flows}", "KiB", False), growth / flows / 1024


def bulk(flows):
    def measure(route, options):
        report = run_load(route, options, "bulk", SINK_PORT, flows)
        gigabytes = report["bytes"] / 1e9
        label = "1 flow" if flows == 1 else f"{flows} flows"
        yield Figure(f"bulk, {label}", "Gbit/s", True), 8 * gigabytes / report["seconds"]
        if route.pids:
            yield Figure(f"proxy CPU per GB, {label}", "s", False), report["cpu_s"] / gigabytes

    return measure


def latency(route, options):
    report = run_load(route, options, "echo", ECHO_PORT, 1)
    yield Figure("1 KiB echo, p50", "µs", False), report["p50_us"]
    yield Figure("1 KiB echo, p99", "µs", False), report["p99_us"]
    if route.pids:
        yield (
            Figure("proxy CPU per lone echo", "µs", False),
            1e6 * report["cpu_s"] / report["count"],
        )


def paced(route, options):
    report = run_load(route, options, "paced", ECHO_PORT, 1)
    yield Figure("2,000 echoes a second, p50", "µs", False), report["p50_us"]
    yield Figure("2,000 echoes a second, p99", "µs", False), report["p99_us"]


def running_bulk(route, options, lead_s=0):
    """It ends with the echoes at a fixed rate."""
    seconds = lead_s + PACED_WARM_UP_S + options.seconds
    words = (options.load, "bulk", route.ip, SINK_PORT, 1, seconds)
    return running(route.client, *words)


def gigabits_of(bulk_load):
    """It is given too, since a proxy could buy a short delay with it."""
    report = json.loads(bulk_load.stdout.readline())
    return 8e-9 * report["bytes"] / report["seconds"]


def latency_beside_bulk(route, options):
    """The bulk flow is there first, so a proxy can tell and keep the two apart."""
    with running_bulk(route, options, BULK_LEAD_S) as bulk_load:
        time.sleep(BULK_LEAD_S)
        report = run_load(route, options, "paced", ECHO_PORT, 1)
        yield Figure("the same beside bulk, p99", "µs", False), report["p99_us"]
        yield Figure("that bulk flow", "Gbit/s", True), gigabits_of(bulk_load)


def latency_under_bulk(route, options):
    """The bulk flow comes second, and so joins the small one's tunnel."""
    words = (options.load, "paced", route.ip, ECHO_PORT, 1, options.seconds)
    with running(route.client, *words) as load, running_bulk(route, options) as bulk_load:
        report = json.loads(load.stdout.readline())
        yield Figure("the same in one tunnel with bulk, p99", "µs", False), report["p99_us"]
        yield Figure("that bulk flow, in one tunnel", "Gbit/s", True), gigabits_of(bulk_load)


def rate(mode, flows, name, each):
    def measure(route, options):
        report = run_load(route, options, mode, ECHO_PORT, flows)
        yield Figure(name, "1/s", True), report["count"] / report["seconds"]
        if route.pids:
            figure = Figure(f"proxy CPU per {each}", "µs", False)
            yield figure, 1e6 * report["cpu_s"] / report["count"]

    return measure


def new_tunnels(route, options):
    """From connect() to the first byte of an echo, where there is no tunnel yet."""
    if not route.fresh_ips:
        return
    samples_s = []
    before = cpu_seconds(route)
    for ip in route.fresh_ips:
        with route.client.socket() as connection:
            start = time.perf_counter()
            connection.connect((ip, ECHO_PORT))
            assert_echoes(connection, b"x")
            samples_s.append(time.perf_counter() - start)
    cpu_s = cpu_seconds(route) - before
    yield Figure("new tunnel, to first byte", "µs", False), 1e6 * statistics.median(samples_s)
    yield Figure("proxy CPU per tunnel", "µs", False), 1e6 * cpu_s / len(samples_s)


LOADS = {
    "memory": memory,
    "tunnels": new_tunnels,
    "bulk1": bulk(1),
    "bulk8": bulk(8),
    "latency": latency,
    "echoes": rate("echo", 64, "echoes, 64 flows", "echo"),
    "connections": rate("connect", 16, "new connections, 16 at a time", "connection"),
    "paced": paced,
    "beside": latency_beside_bulk,
    "under": latency_under_bulk,
}
