"""Checked traffic while pods, policies and certificates change, links lose packets and peers die.

    n1: client, visitor, outsider      n2: web-a, guest      n3: web-b, doomed

visitor and guest come and go, and n3's daemon is killed. Any flow may be reset, except one from
client to web-a that lasts the whole run. None may hang, carry a wrong byte or end early with EOF.
The daemons of n1 and n2 must end with the descriptors and the memory that they began with.
"""

import argparse
import collections
import contextlib
import errno
import random
import select
import socket
import tempfile
import threading
import time

from testbed import apps
from testbed.grid import Grid
from testbed.netns import family_of
from testbed.waiting import wait_until

MIB = 1 << 20
OPEN_PORT, GUARDED_PORT = 8080, 8081
SENDERS = 6
HANG_S = 120
SETTLE_S = 200  # the longest that a flow whose other end has vanished is kept
MEMORY_SLACK = 2 * MIB
TEXT = random.Random(0).randbytes(5 * MIB)


def new_socket(source, ip):
    with source.entered():
        made = socket.socket(family_of(ip))
    made.settimeout(HANG_S)
    # An outsider's own connection crosses the lossy links, and TCP does not repeat a lost reset.
    if not source.record:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    return made


def carry(connection, data, abort_at):
    """Sends `data` and a FIN to an echo server, checking what comes back. Returns how much did.

    One thread does both, since a write on another could take the reset and leave EOF to the read.
    """
    connection.setblocking(False)
    sent = received = 0
    poller = select.poll()
    poller.register(connection, select.POLLIN | select.POLLOUT)
    while received < abort_at:
        ready = poller.poll(HANG_S * 1000)
        assert ready, f"{connection} hangs after {received} of {len(data)} bytes"
        with contextlib.suppress(BlockingIOError):
            chunk = connection.recv(apps.CHUNK)
            assert chunk == data[received : received + len(chunk)], f"wrong bytes at {received}"
            received += len(chunk)
            if not chunk:
                assert received == len(data), f"{connection}: EOF at {received} of {len(data)}"
                return received
        if sent < len(data) and ready[0][1] & select.POLLOUT:
            sent += connection.send(data[sent : sent + apps.CHUNK])
            if sent == len(data):
                poller.modify(connection, select.POLLIN)
                connection.shutdown(socket.SHUT_WR)
    apps.abort(connection)
    return received


class Soak:
    def __init__(self, grid, seed):
        self.grid = grid
        self.dice = random.Random(seed)
        self.counts = collections.Counter()
        self.counting = threading.Lock()
        n1, n2, self.victim = grid.add_nodes(3)
        self.client, self.web = n1.add_pod("client"), n2.add_pod("web-a")
        self.transients = [n1.add_pod("visitor"), n2.add_pod("guest")]
        servers = [self.web, self.transients[1], self.victim.add_pod("web-b")]
        self.sources = [self.client, self.transients[0], self.victim.add_pod("doomed")]
        self.sources.append(n1.add_outsider("outsider"))
        ports = [OPEN_PORT, GUARDED_PORT]
        service = grid.add_service("web", servers, ports={str(port): port for port in ports})
        self.targets = [(ip, port) for at in [service, *servers] for ip in at.ips for port in ports]
        for server in servers:
            for port in ports:
                server.serve(port)
        grid.start(workers=2, logLevel="warn,app=info,config=info", poolIdleTimeout="3s")
        self.daemons = [n1.daemon, n2.daemon]
        self.descriptors = [daemon.descriptor_count() for daemon in self.daemons]

    def count(self, **amounts):
        with self.counting:
            self.counts.update(amounts)

    def send_flows(self, stop, seed):
        dice = random.Random(seed)
        while not stop.wait(0.05):
            start, size = dice.randrange(MIB), 1 + dice.randrange(1 << dice.randrange(23))
            abort_at = dice.randrange(size) if dice.random() < 0.1 else size + 1
            source, target = dice.choice(self.sources), dice.choice(self.targets)
            if not source.record and target[0].startswith(("10.200.", "fd00:200:")):
                continue  # only the mesh knows the service
            try:
                with new_socket(source, target[0]) as connection:
                    connection.connect(target)
                    carried = carry(connection, TEXT[start : start + size], abort_at)
                self.count(bytes=carried, **{"whole" if abort_at > size else "aborted": 1})
            except OSError as error:
                if not isinstance(error, ConnectionError) and error.errno != errno.ENOTCONN:
                    raise
                self.count(reset=1)

    def keep_one_flow(self, stop):
        with self.client.connect(self.web.ip, OPEN_PORT) as connection:
            connection.settimeout(HANG_S)
            while not stop.wait(0.1):
                apps.assert_echoes(connection, random.randbytes(10_000))

    def change_pod(self):
        pod = self.dice.choice(self.transients)
        pod.enrolled = not pod.enrolled
        pod.record["status"] = "Healthy" if pod.enrolled else "Unhealthy"
        self.grid.reload()

    def change_policy(self):
        if self.grid.policies:
            self.grid.policies.clear()
        else:
            self.grid.add_policy("guard", "Deny", [[[{"destinationPorts": [GUARDED_PORT]}]]])
        self.grid.reload()

    def change_certificate(self):
        pod = self.dice.choice(self.grid.pods)
        pod.credential = self.grid.ca.issue(pod.identity)
        self.grid.reload()

    def drop_packets(self):
        """Some on every link, or all that go to one node."""
        which = self.dice.choice(["numgen random mod 100 < 5", f'oifname "{self.victim.link}"'])
        chain = f"chain loss {{ type filter hook forward priority 0; {which} drop; }}"
        self.grid.hub.run("nft", "-f", "-", input=f"table inet soak {{\n{chain}\n}}\n")
        time.sleep(self.dice.uniform(0.5, 3))
        self.grid.hub.run("nft", "delete table inet soak")

    def kill_peer(self):
        self.victim.daemon.kill()
        self.victim.start()

    def run(self, seconds):
        """Every kind of trouble happens at least once."""
        troubles = [
            self.change_pod,
            self.change_policy,
            self.change_certificate,
            self.drop_packets,
            self.kill_peer,
        ]
        stop, deadline = threading.Event(), time.monotonic() + seconds
        threads = [apps.in_background(self.keep_one_flow, stop)]
        for _ in range(SENDERS):
            threads.append(apps.in_background(self.send_flows, stop, self.dice.random()))
        while time.monotonic() < deadline and not any(thread.done() for thread in threads):
            for trouble in self.dice.sample(troubles, len(troubles)):
                time.sleep(self.dice.uniform(0, 1))
                trouble()
                self.count(**{trouble.__name__: 1})
        stop.set()
        for thread in threads:
            thread.result()

    def come_to_rest(self):
        """Puts the mesh back as it began, and waits until the descriptors are as many as then."""
        self.grid.policies.clear()
        for pod in self.transients:
            pod.enrolled, pod.record["status"] = True, "Healthy"
        self.grid.reload()
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.open_descriptors() == self.descriptors, timeout=SETTLE_S)
        assert self.open_descriptors() == self.descriptors, (
            self.open_descriptors(),
            self.descriptors,
        )
        time.sleep(5)  # idle workers give memory back after 2 s
        return [daemon.resident_bytes() for daemon in self.daemons]

    def open_descriptors(self):
        return [daemon.descriptor_count() for daemon in self.daemons]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Grid(folder)) as grid:
        soak = Soak(grid, options.seed)
        try:
            # Code pages, work areas and metric series come with first use, so memory is counted
            # from the end of the first tenth.
            soak.run(options.seconds * 0.1)
            before = soak.come_to_rest()
            soak.run(options.seconds * 0.9)
            after = soak.come_to_rest()
        except Exception:
            print(*(daemon.output(10) for daemon in soak.daemons), sep="\n")
            raise
        finally:
            print(", ".join(f"{name} {count:,}" for name, count in sorted(soak.counts.items())))
        for daemon, descriptors, old, new in zip(soak.daemons, soak.descriptors, before, after):
            print(
                f"{daemon.name}: {descriptors} descriptors, {old / MIB:.1f} to {new / MIB:.1f} MiB"
            )
        assert all(new <= old + MEMORY_SLACK for old, new in zip(before, after)), "memory grew"
        assert 3 * soak.counts["whole"] > soak.counts["reset"] > 0, "too few flows, or no trouble"


if __name__ == "__main__":
    main()
