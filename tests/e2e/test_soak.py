"""Upgrades, pauses, outages, pushes and a greedy pod at random, beside a pod that must not notice.

    n1: client, greedy, stranger        n2: server, source

SOAK_SECONDS and SOAK_SEED choose the run. See docs/testing.md.
"""

import collections
import contextlib
import functools
import os
import random
import re
import signal
import socket
import time

import grpc
import pytest
from testbed import apps, hbone, upgrades
from testbed.hoards import BLOCK, MIB
from testbed.waiting import wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 120))
SEED = int(os.environ.get("SOAK_SEED", 1))
MEMORY_SLACK = 4 * MIB
LONGEST_PAUSE_S = 3
PATIENCE_S = 60


class Soak:
    def __init__(self, grid, istio):
        self.grid, self.istio = grid, istio
        self.dice = random.Random(SEED)
        self.counts = collections.Counter()
        self.nodes = n1, n2 = grid.add_nodes(2)
        self.client, self.greedy = n1.add_pod("client"), n1.add_pod("greedy")
        self.server, self.source = n2.add_pod("server"), n2.add_pod("source")
        self.stranger, outside = n1.add_outsider("stranger"), n2.add_outsider("outside")
        self.service = grid.add_service("web", [self.server], ports={"8080": 8080})
        self.targets = [*self.server.ips, *self.service.ips, *outside.ips]
        self.server.serve(8080)
        outside.serve(8080)
        self.source.sysctl({"net.ipv4.tcp_wmem": "4096 65536 65536"})
        self.source.serve(8080, lambda connection: connection.sendall(BLOCK * 4))
        self.hoard = []
        self._launch = upgrades.under(istio)
        istio.env.update(
            RUST_LOG="info,access=error",
            CONNECTION_TERMINATION_DEADLINE="25s",
            POOL_UNUSED_RELEASE_TIMEOUT="3s",
            HBONED_BUFFER_BUDGET=16 * MIB,
        )
        istio.push()
        for node in self.nodes:
            self.launch(node)
        for node in self.nodes:
            node.daemon.wait_ready()

    def launch(self, node):
        self._launch(node, workers=2)

    def short_flow(self, dice):
        """Any failure of it is the test's."""
        start = dice.randrange(MIB)
        data = BLOCK[start : start + 1 + dice.randrange(1 << dice.randrange(20))]
        ip = dice.choice(self.targets)
        with self.client.entered():
            connection = socket.create_connection((ip, 8080), PATIENCE_S)
        with connection:
            intact = apps.exchange(connection, data) == data
        assert intact, f"{len(data)} bytes to {ip}"
        self.counts.update(flows=1, bytes=len(data))

    def pause(self, daemon=None):
        daemon = daemon or self.dice.choice(self.nodes).daemon
        daemon.signal(signal.SIGSTOP)
        time.sleep(self.dice.uniform(0, LONGEST_PAUSE_S))
        daemon.signal(signal.SIGCONT)

    def upgrade(self, trouble=lambda old, new: None, late_trouble=lambda old, new: None):
        node = self.dice.choice(self.nodes)
        old = node.daemon
        self.launch(node)
        trouble(old, node.daemon)
        old.wait_for("successor ready", timeout=PATIENCE_S)
        old.signal(signal.SIGTERM)
        late_trouble(old, node.daemon)
        assert old.process.wait(PATIENCE_S) == 0

    def upgrade_with_a_pause(self):
        def pause_either(*daemons):
            time.sleep(self.dice.uniform(0, 0.03))
            self.pause(self.dice.choice(daemons))

        self.upgrade(**{self.dice.choice(["trouble", "late_trouble"]): pause_either})

    def upgrade_with_the_ca_down(self):
        def mend(*_):
            time.sleep(self.dice.uniform(0, 12))
            self.istio.istiod.ca_failure = None

        self.istio.istiod.ca_failure = grpc.StatusCode.UNAVAILABLE
        self.upgrade(mend)

    def outage(self):
        self.istio.istiod.stop()
        time.sleep(self.dice.uniform(0, 3))
        self.istio.istiod.start()
        wait_until(lambda: len(self.istio.istiod.open_streams) == 2, "both to redial", PATIENCE_S)

    def push(self):
        """It denies the greedy pod now and then, and never the client."""
        self.grid.policies.clear()
        for number in range(self.dice.randrange(3)):
            ranges = [f"{11 + number}.{n >> 8}.{n & 255}.0/24" for n in range(2000)]
            ranges += self.greedy.ips * (self.dice.random() < 0.2)
            self.grid.add_policy(f"p{number}", "Deny", [[[{"sourceIps": ranges}]]])
        self.istio.push()

    def let_go(self):
        while self.hoard:
            apps.abort(self.hoard.pop())

    def hold(self, pod, ip, port):
        with pod.entered():
            self.hoard.append(socket.create_connection((ip, port), PATIENCE_S))
        return self.hoard[-1]

    def greed(self):
        """Downloads that nobody reads, beyond the budget. They stay until the next greed."""
        self.let_go()
        for _ in range(self.dice.randrange(100, 600)):
            with contextlib.suppress(ConnectionError):
                self.hold(self.greedy, self.source.ip, 8080)

    def knock(self):
        for _ in range(300):
            with contextlib.suppress(ConnectionError):
                self.hold(
                    self.stranger, self.dice.choice([self.client, self.server]).ip, hbone.PORT
                ).send(b"\x16")

    def run(self, seconds, with_upgrades):
        """Every kind of trouble happens at least once."""
        troubles = [self.pause, self.outage, self.push, self.greed, self.knock]
        if with_upgrades:
            troubles += [self.upgrade, self.upgrade_with_a_pause, self.upgrade_with_the_ca_down]
        lasting = [upgrades.Busy(self.client.connect(ip, 8080)) for ip in self.targets[::2]]
        dice = [random.Random(self.dice.random()) for _ in range(3)]
        senders = [upgrades.Repeating(functools.partial(self.short_flow, d), 0.1) for d in dice]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and all(sender.is_running for sender in senders):
            for trouble in self.dice.sample(troubles, len(troubles)):
                time.sleep(self.dice.uniform(0, 1))
                trouble()
                self.counts[trouble.__name__] += 1
        for traffic in senders + lasting:
            traffic.finish()

    def come_to_rest(self):
        """Each daemon's descriptors and memory, once its tunnels have closed."""
        self.let_go()
        self.client.close_contents()
        self.grid.policies.clear()
        self.istio.push()
        pods = [self.client, self.greedy, self.server, self.source]
        wait_until(
            lambda: not any("hboned" in pod.run("ss", "-Htnp").stdout for pod in pods),
            "the last flow and tunnel to close",
            4 * PATIENCE_S,
        )
        time.sleep(5)  # idle workers give memory back after 2 s
        return [
            (node.daemon.descriptor_count(), node.daemon.resident_bytes()) for node in self.nodes
        ]


@pytest.mark.slow
@pytest.mark.timeout(2 * SECONDS + 600)
@pytest.mark.usefixtures("many_descriptors")
def test_a_well_behaved_pod_loses_no_flow_and_no_byte(grid, istio):
    soak = Soak(grid, istio)
    try:
        # Code pages and work areas come with first use. An upgrade would hide a leak, so the last
        # daemons inherit flows and then get a fifth of the trouble.
        soak.run(SECONDS * 0.05, with_upgrades=False)
        before = soak.come_to_rest()
        soak.run(SECONDS * 0.75, with_upgrades=True)
        soak.run(SECONDS * 0.2, with_upgrades=False)
        after = soak.come_to_rest()
    finally:
        print("\n" + ", ".join(f"{name} {count:,}" for name, count in sorted(soak.counts.items())))
    for (descriptors, memory), (descriptors_after, memory_after) in zip(before, after):
        print(f"descriptors: {descriptors} to {descriptors_after}")
        print(f"MiB: {memory / MIB:.1f} to {memory_after / MIB:.1f}")
        assert descriptors_after == descriptors
        assert memory_after < memory + MEMORY_SLACK
    assert any(daemon.find(error=re.compile("buffer budget")) for daemon in grid.daemons)
