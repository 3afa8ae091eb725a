"""Workloads whose place is the host. A node of the grid stands for each machine."""

import contextlib
import json
import socket

import pytest

from .command import hboned
from .pki import spiffe

RANGES = ["10.0.1.0/24", "10.0.2.0/24", "10.0.2.2", "fd00:0:1::/64", "fd00:0:2::/64"]
ONLY_NET_ADMIN = ["/usr/bin/setpriv", "--bounding-set", "-all,+net_admin"]
DATABASE, SSH, EXEMPT, UNLISTED = 5432, 22, 2222, 8080
both_families = pytest.mark.parametrize("family", [0, 1], ids=["ipv4", "ipv6"])


class Hosts:
    """`app` and `db` are in the mesh, and `outsider` is not. `db` echoes on four ports."""

    def __init__(self, grid):
        self.grid = grid
        self.app, self.db, self.outsider = grid.add_nodes(3)
        self.members = [self.app, self.db]
        self.ranges = list(RANGES)
        self.place = {"inboundPorts": [DATABASE], "exemptPorts": [EXEMPT]}
        self.servers = {port: self.db.serve(port) for port in (DATABASE, SSH, EXEMPT, UNLISTED)}
        grid.workloads += [
            self.names(node) | {"node": node.name, "workloadIps": node.ips, "protocol": "HBONE"}
            for node in self.members
        ]

    @staticmethod
    def names(node):
        return {"name": node.name, "namespace": "default", "serviceAccount": node.name}

    def config(self, node):
        credential = self.grid.ca.issue(spiffe(node.name, "default"))
        files = {"certificate": str(credential.chain_path), "key": str(credential.key_path)}
        config = node.config() | {"meshRanges": self.ranges}
        config["localWorkloads"].append(self.names(node) | files | {"host": self.place})
        return config

    def command(self, node, *words, config=None):
        path = self.grid.folder / "host.json"
        path.write_text(json.dumps(config or self.config(node), default=str))
        return hboned(node, *words, path)

    def capture(self, node, action="install"):
        result = self.command(node, "capture", action, "--config")
        assert result.returncode == 0, result
        return result.stdout

    def start(self, *nodes):
        for node in nodes or self.members:
            self.capture(node)
            node.launch(self.config(node), wrapper=ONLY_NET_ADMIN).wait_ready()


def add_chain(namespace, *lines, name="c"):
    chain = "; ".join(lines)
    table = f"table inet other {{\nchain {name} {{ {chain}; }}\n}}\n"
    namespace.run("nft", "-f", "-", input=table)


def state(node):
    commands = ["nft list ruleset", "ip -4 rule", "ip -6 rule", "ip -4 route list table all"]
    return [node.run(*command.split()).stdout for command in commands]


def wire_traffic(grid, action):
    """Every packet that crosses the hub during action()."""
    with grid.hub.entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    packets = []
    with tap, contextlib.suppress(BlockingIOError):
        action()
        while True:
            packets.append(tap.recv(65536, socket.MSG_DONTWAIT))
    return b"".join(packets)
