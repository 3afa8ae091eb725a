"""Our record layer against the openssl command: every suite, KeyUpdate and tickets."""

import itertools
import subprocess

import pytest
from testbed import faults, hbone
from testbed.waiting import wait_until

SUITES = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]


class Openssl:
    """s_client or s_server, which pass their input on unless it is a one-letter command."""

    def __init__(self, peer, *arguments):
        grid = peer.node.grid
        self.output, self.trace = grid.folder / "openssl.out", grid.folder / "openssl.trace"
        self._numbers = itertools.count()
        with self.output.open("wb") as output:
            self.process = peer.spawn(
                *("openssl", *arguments, "-alpn", "h2", "-msg", "-msgfile", self.trace),
                *("-cert", peer.credential.chain_path, "-key", peer.credential.key_path),
                *("-CAfile", grid.ca.path, "-verify_return_error"),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )

    def wait_for(self, output):
        wait_until(lambda: output in self.output.read_bytes(), f"openssl to print {output}")

    def ping(self, before=b""):
        token = next(self._numbers).to_bytes(8, "big")
        self.process.stdin.write(before + hbone.frame(hbone.PING, payload=token))
        self.wait_for(hbone.frame(hbone.PING, hbone.ACK, payload=token))

    def count(self, direction, message):
        lines = self.trace.read_text().splitlines()
        return sum(line.startswith(direction) and line.endswith(message) for line in lines)

    def update_keys(self, command):
        before = self.count(">>>", "KeyUpdate")
        self.process.stdin.write(command + b"\n")
        wait_until(lambda: self.count(">>>", "KeyUpdate") > before, "a KeyUpdate")

    def check_key_updates(self):
        """K asks for an update in return, and k does not."""
        for command, answers in [(b"k", 0), (b"K", 1), (b"K", 2), (b"k", 2)]:
            self.update_keys(command)
            self.ping()
            assert self.count("<<<", "KeyUpdate") == answers


@pytest.mark.parametrize(("suite", "group"), zip(SUITES, ["X25519", "P-256", "ffdhe2048:P-384"]))
def test_s_client_updates_keys(inbound, suite, group):
    """The last case's key share is of no use to us, which takes a HelloRetryRequest."""
    client = Openssl(
        inbound.peer,
        *("s_client", "-connect", f"{inbound.server.ip}:{hbone.PORT}", "-quiet", "-no_ign_eof"),
        *("-ciphersuites", suite, "-groups", group, "-record_padding", 512),
    )
    client.ping(before=hbone.PREFACE + hbone.frame(hbone.SETTINGS))
    client.check_key_updates()
    inbound.daemon.wait_for("tunnel established", cipher=suite)


def test_keys_are_updated_while_every_allocation_fails(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    plan, variables = faults.prepare(grid)
    node.start(env=variables)
    client = Openssl(
        peer, "s_client", "-connect", f"{server.ip}:{hbone.PORT}", "-quiet", "-no_ign_eof"
    )
    client.ping(before=hbone.PREFACE + hbone.frame(hbone.SETTINGS))
    with plan.drought(faults.OWN, faults.LIBRARY):
        client.check_key_updates()
    assert plan.failed


@pytest.mark.parametrize(("suite", "group"), zip(SUITES, ["X25519", "P-256", "P-384"]))
def test_s_server_sends_tickets_and_updates_keys(grid, suite, group):
    (node,) = grid.add_nodes(1)
    pod, peer = node.add_pod("pod"), node.add_peer("peer")
    grid.start()
    # Small fragments spread each ticket over several records.
    server = Openssl(
        peer,
        *("s_server", "-accept", f"{peer.ip}:{hbone.PORT}", "-Verify", 1, "-num_tickets", 3),
        *("-ciphersuites", suite, "-groups", group, "-max_send_frag", 512),
    )
    server.wait_for(b"ACCEPT")
    pod.connect(peer.ip, 8080)
    server.wait_for(hbone.PREFACE)
    server.ping(before=hbone.frame(hbone.SETTINGS))
    assert server.count(">>>", "NewSessionTicket") == 3
    server.check_key_updates()
    node.daemon.wait_for("tunnel established", cipher=suite)
