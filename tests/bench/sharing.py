"""What 16 workers have in common: the locks that they take, and the cache lines that they write."""

import argparse
import collections
import contextlib
import mmap
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from columns import ECHO_PORT, SINK_PORT
from measures import running, worker_seconds
from scale import cluster
from testbed import endpoints
from testbed.daemon import BINARY

WORKERS, FLOWS, SECONDS, TRIES = 16, 128, 2, 30
BUSY_S = 0.01  # of processor time in those seconds
TALLY = struct.Struct("32Q")  # of sharing/tally.h
# A longer hold, of 33 µs or more, is one in which 16 workers on few cores lost the processor.
RUNNING_BUCKETS = 15
Tally = collections.namedtuple("Tally", "address users writers writes uses code")
Load = collections.namedtuple("Load", "mode port pods protocol")
# What the clock bounds, however many bytes pass: the most writes a second for each worker. A line
# that each turn of a loop wrote would be far past these.
BY_THE_CLOCK = {
    "io/worker.c": 80,  # a report of its load, every 50 ms
    "handover/rebalance.c": 10,  # being asked to shed some, through these two
    "base/task.c": 10,
    "ev.c": 10,
    "io/share.c": 40,  # ten for each socket that looks at stalls, which lasts 250 ms at least
}


def place_in_code(pid, address):
    maps = Path(f"/proc/{pid}/maps").read_text()
    rows = re.findall(r"^(\w+)-(\w+) .* (/.*)$", maps, re.M)
    path = next(path for first, last, path in rows if int(first, 16) <= address < int(last, 16))
    offset = address - min(int(first, 16) for first, _, other in rows if other == path) - 1
    source = subprocess.check_output(["addr2line", "-e", path, hex(offset)], text=True)
    found = re.search(r"daemon/(\S+)", source) or re.search(r"(\w+\.[ch]:\d+)", source)
    return found[1] if found else Path(path).name


@contextlib.contextmanager
def counting(path):
    """A list, which at the end gets each tally with the time for which it was held."""
    tallies = []
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as table:
        table[:] = bytes(len(table))
        table[0] = 1
        yield tallies
        table[0] = 0
        rows = filter(lambda row: row[0], TALLY.iter_unpack(table[8:]))
        tallies += [(Tally(*row[:6]), row[6:]) for row in rows]


def observe(options, binary, load):
    """For each node, its carrier and tallies under a load that has settled, and its connections."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = {"ZTUNNEL_WORKER_THREADS": WORKERS, "HBONED_TEST_TALLIES": folder, "RUST_LOG": "info"}
        chosen = SimpleNamespace(load=options.load, binary=binary)
        _, route = stack.enter_context(cluster(chosen, load.pods, load.protocol, **env))
        nodes = route.client.node, route.server.node
        words = (options.load, load.mode, route.ip, load.port, FLOWS // load.pods, 300)
        for pod in route.client.node.pods:
            stack.enter_context(running(pod, *words))
        time.sleep(SECONDS)
        pids = [node.daemon.carrier_pid for node in nodes]
        for _ in range(TRIES):
            before, times_before = events(nodes), list(map(worker_seconds, pids))
            with contextlib.ExitStack() as counts:
                tallies = [counts.enter_context(counting(folder / str(pid))) for pid in pids]
                time.sleep(SECONDS)
            opened, moves, seconds = (end - start for start, end in zip(before, events(nodes)))
            connections = opened * SECONDS / seconds  # the scrapes are further apart
            # What moves is, of course, used by two workers. So is a pod's count of descriptors.
            if moves == 0 and (opened == 0 or load.mode == "connect"):
                break
        else:
            sys.exit(f"{load} did not settle in {TRIES} tries")
        for role, pid, found, starts in zip(["client", "server"], pids, tallies, times_before):
            busy = sum(end - start > BUSY_S for start, end in zip(starts, worker_seconds(pid)))
            name = f"{load.mode} over {load.protocol}, {load.pods} client pods, {role}"
            print(f"\n{name}: {busy} busy workers")
            yield pid, found, connections


def events(nodes):
    now = time.monotonic()
    scrapes = [endpoints.Metrics(node) for node in nodes]
    moves = sum(scrape.total("hboned_worker_moves_total") for scrape in scrapes)
    return scrapes[0].total("istio_tcp_connections_opened_total"), moves, now


def show_locks(options, load):
    for pid, tallies, connections in observe(options, options.locks, load):
        by_place = collections.defaultdict(collections.Counter)
        for tally, held_ns in tallies:
            if tally.users.bit_count() > 1:
                place = place_in_code(pid, tally.code).partition(":")[0]
                by_place[place + ("" if tally.writers else ", to read")].update(
                    taken=tally.uses, ns=sum(held_ns[:RUNNING_BUCKETS]), all_ns=sum(held_ns)
                )
        by_place["all shared locks"] = sum(by_place.values(), collections.Counter())
        each, unit = (connections, "connection") if load.mode == "connect" else (SECONDS, "second")
        for place, sums in sorted(by_place.items(), key=lambda item: -item[1]["ns"]):
            print(
                f"  {place:<32}{sums['taken'] / each:8.2f} times a {unit}, for "
                f"{sums['ns'] / each:,.0f} ns; {sums['all_ns'] / each:,.0f} with lost processors"
            )


def show_lines(options, load):
    """Returns how many of the writes to shared lines are not accounted for by the clock."""
    unexpected = 0
    for pid, tallies, _ in observe(options, options.lines, load):
        shared = collections.Counter()
        for tally, _ in tallies:
            if tally.writers and tally.users.bit_count() > 1:
                shared[place_in_code(pid, tally.code)] += tally.writes
        writes = sum(tally.writes for tally, _ in tallies)
        assert writes > 0, "nothing was traced, so no shared line could have been found"
        print(f"  {shared.total():,} of {writes:,} writes were to a line that another worker used")
        for place, count in shared.most_common(8):
            print(f"  {count:>12,}  {place}")
        by_file = collections.Counter()
        for place, count in shared.items():
            by_file[place.partition(":")[0]] += count
        for file, count in by_file.items():
            unexpected += max(0, count - BY_THE_CLOCK.get(file, 0) * WORKERS * SECONDS)
    return unexpected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", type=lambda path: Path(path).resolve(), required=True)
    options = parser.parse_args()
    options.locks, options.lines = (BINARY.with_name(f"hboned-{n}") for n in ("locks", "lines"))
    show_locks(options, Load("connect", ECHO_PORT, 1, "HBONE"))
    unexpected = 0
    # One pod's tunnels and plain flows have moved, and many pods keep every worker busy.
    for mode, port in ("echo", ECHO_PORT), ("bulk", SINK_PORT):
        for pods, protocol in (1, "HBONE"), (WORKERS, "HBONE"), (1, "TCP"):
            show_locks(options, Load(mode, port, pods, protocol))
            unexpected += show_lines(options, Load(mode, port, pods, protocol))
    print(f"\n{unexpected:,} writes to shared lines were on the byte path")
    sys.exit(unexpected > 0)


if __name__ == "__main__":
    main()
