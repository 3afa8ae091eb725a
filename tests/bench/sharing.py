"""What 16 workers have in common: the locks that they take, and the cache lines that they write."""

import argparse
import collections
import contextlib
import mmap
import re
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from columns import ECHO_PORT, SINK_PORT
from measures import running, worker_seconds
from scale import cluster
from testbed import endpoints
from testbed.daemon import BINARY

WORKERS, FLOWS, SECONDS, TRIES = 16, 128, 2, 8
BUSY_S = 0.01  # of processor time in those seconds
TALLY = struct.Struct("32Q")  # of sharing/tally.h
# A longer hold, of 33 µs or more, is one in which 16 workers on few cores lost the processor.
RUNNING_BUCKETS = 15
Tally = collections.namedtuple("Tally", "address users writers writes uses code")


def place_in_code(pid, address):
    maps = Path(f"/proc/{pid}/maps").read_text()
    rows = re.findall(r"^(\w+)-(\w+) .* (/.*)$", maps, re.M)
    path = next(path for first, last, path in rows if int(first, 16) <= address < int(last, 16))
    offset = address - min(int(first, 16) for first, _, other in rows if other == path) - 1
    source = subprocess.check_output(["addr2line", "-e", path, hex(offset)], text=True)
    found = re.search(r"daemon/(\S+)", source)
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


def observe(options, binary, mode, port, pods):
    """For each node, its carrier and tallies under a load that has settled, and its connections."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = {"ZTUNNEL_WORKER_THREADS": WORKERS, "HBONED_TEST_TALLIES": folder, "RUST_LOG": "info"}
        chosen = SimpleNamespace(load=options.load, binary=binary)
        _, route = stack.enter_context(cluster(chosen, pods, **env))
        nodes = route.client.node, route.server.node
        for pod in route.client.node.pods:
            stack.enter_context(running(pod, options.load, mode, route.ip, port, FLOWS // pods, 60))
        time.sleep(SECONDS)
        pids = [node.daemon.carrier_pid for node in nodes]
        for _ in range(TRIES):
            before, times_before = events(nodes), list(map(worker_seconds, pids))
            with contextlib.ExitStack() as counts:
                tallies = [counts.enter_context(counting(folder / str(pid))) for pid in pids]
                time.sleep(SECONDS)
            opened, moves, seconds = (end - start for start, end in zip(before, events(nodes)))
            connections = opened * SECONDS / seconds  # the scrapes are further apart
            if moves == 0:  # what moves is, of course, used by two workers
                break
        for role, pid, found, starts in zip(["client", "server"], pids, tallies, times_before):
            busy = sum(end - start > BUSY_S for start, end in zip(starts, worker_seconds(pid)))
            print(f"\n{mode}, {pods} client pods, {role}: {busy} busy workers, {moves:.0f} moves")
            yield pid, found, connections


def events(nodes):
    now = time.monotonic()
    scrapes = [endpoints.Metrics(node) for node in nodes]
    moves = sum(scrape.total("hboned_worker_moves_total") for scrape in scrapes)
    return scrapes[0].total("istio_tcp_connections_opened_total"), moves, now


def show_locks(options, mode, port, pods):
    for pid, tallies, connections in observe(options, options.locks, mode, port, pods):
        by_place = collections.defaultdict(collections.Counter)
        for tally, held_ns in tallies:
            if tally.users.bit_count() > 1:
                place = place_in_code(pid, tally.code).partition(":")[0]
                by_place[place + ("" if tally.writers else ", to read")].update(
                    taken=tally.uses, ns=sum(held_ns[:RUNNING_BUCKETS]), all_ns=sum(held_ns)
                )
        by_place["all shared locks"] = sum(by_place.values(), collections.Counter())
        each, unit = (connections, "connection") if mode == "connect" else (SECONDS, "second")
        for place, sums in sorted(by_place.items(), key=lambda item: -item[1]["ns"]):
            print(
                f"  {place:<32}{sums['taken'] / each:8.2f} times a {unit}, for "
                f"{sums['ns'] / each:,.0f} ns; {sums['all_ns'] / each:,.0f} with lost processors"
            )


def show_lines(options, mode, port, pods):
    for pid, tallies, _ in observe(options, options.lines, mode, port, pods):
        shared = collections.Counter()
        for tally, _ in tallies:
            if tally.writers and tally.users.bit_count() > 1:
                shared[place_in_code(pid, tally.code)] += tally.writes
        writes = sum(tally.writes for tally, _ in tallies)
        print(f"  {shared.total():,} of {writes:,} writes were to a line that another worker used")
        for place, count in shared.most_common(8):
            print(f"  {count:>12,}  {place}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", type=lambda path: Path(path).resolve(), required=True)
    options = parser.parse_args()
    options.locks, options.lines = (BINARY.with_name(f"hboned-{n}") for n in ("locks", "lines"))
    show_locks(options, "connect", ECHO_PORT, 1)
    # One pod's tunnels have moved, and many pods keep every worker busy.
    for mode, port in ("echo", ECHO_PORT), ("bulk", SINK_PORT):
        for pods in 1, WORKERS:
            show_locks(options, mode, port, pods)
            show_lines(options, mode, port, pods)


if __name__ == "__main__":
    main()
