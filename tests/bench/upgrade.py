"""How long an upgrade takes, and how long a flow pauses in it."""

import argparse
import os
import resource
import selectors
import signal
import sys
import tempfile
import time
from pathlib import Path

from columns import ECHO_PORT, add_pods
from measures import running
from testbed import apps, upgrades
from testbed.grid import Grid

# A parcel is a tunnel, or as many plain flows, so flows this far apart sample every parcel.
FLOWS_PER_TUNNEL = 100
QUIET_S = 0.3
MOST_PAUSE_MS, MOST_MS_FOR_5000 = 50, 2000


def longest_echo_ms(connections, is_over):
    """Keeps one byte under way on each connection."""
    longest = 0
    with selectors.DefaultSelector() as selector:
        sent_at = {}

        def send(connection):
            sent_at[connection] = time.monotonic()
            connection.send(b".")

        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
            send(connection)
        while sent_at:
            ready, now, over = selector.select(20), time.monotonic(), is_over()
            assert ready, "a flow hangs"
            for key, _ in ready:
                assert key.fileobj.recv(1) == b"."
                longest = max(longest, now - sent_at.pop(key.fileobj))
                if not over:
                    send(key.fileobj)
    return 1000 * longest


def measure(node, flows, workers):
    """Returns the time to move, and the longest echo during the move and before it."""
    old, sampled = upgrades.follow(node, workers=workers), flows[::FLOWS_PER_TUNNEL]
    quiet_until = time.monotonic() + QUIET_S
    before_ms = longest_echo_ms(sampled, lambda: time.monotonic() > quiet_until)
    old.signal(signal.SIGTERM)
    during_ms = longest_echo_ms(sampled, lambda: old.process.poll() is not None)
    old.wait_exit()
    report = old.wait_for("handed over")
    assert report["flows"] == len(flows), report
    for flow in flows:
        apps.assert_echoes(flow)
    return report["took_ms"], during_ms, before_ms


def run(grid, options):
    client, server = add_pods(grid, captured=True)
    upgrades.enable(grid)
    grid.start(workers=options.workers, poolMaxStreams=FLOWS_PER_TUNNEL, drainDeadline="1s")
    print(
        f"Upgrades. Targets: no pause over {MOST_PAUSE_MS} ms; 5,000 flows in {MOST_MS_FOR_5000} ms"
    )
    print("node     flows  move (ms)  per flow (µs)  longest echo (ms)  the same, before")
    flows = []
    with running(server, options.load, "serve", server.ip, ECHO_PORT):
        for count in sorted(options.flows):
            while len(flows) < count:
                flows.append(apps.assert_echoes(client.connect(server.ip, ECHO_PORT)))
            for pod in (client, server):
                took_ms, during_ms, before_ms = measure(pod.node, flows, options.workers)
                print(
                    f"{pod.name:6} {count:7} {took_ms:10} {1000 * took_ms / count:14.0f}"
                    f" {during_ms:18.1f} {before_ms:17.1f}"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--load", type=lambda path: Path(path).resolve(), required=True, help="the load generator")
    add("--flows", type=int, nargs="+", default=[1000, 2500, 5000])
    add("--workers", type=int, default=2)
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("the benchmark makes network namespaces, so it needs root")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder:
        grid = Grid(folder)
        try:
            run(grid, options)
        finally:
            grid.close()


if __name__ == "__main__":
    main()
