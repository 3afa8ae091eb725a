"""Prints a sample of the present state format, for tests/e2e/test_upgrade_state.py. Needs root.

    HBONED=build/hboned PYTHONPATH=tests/e2e python3 tests/samples/record_state.py

The authority and the keys are made for this one run.
"""

import base64
import json
import tempfile
import textwrap

from test_upgrade import add_far_network
from testbed import apps, handover, upgrades
from testbed.grid import Grid
from testbed.pki import DAY_S, Authority
from testbed.protobuf import Message

CENTURY_S = 36500 * DAY_S


def record(grid):
    grid.ca = Authority(grid.folder, ends_s=CENTURY_S)
    grid.trust_roots = [grid.ca.path]
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    outsider = node.add_outsider("outsider")
    for pod in (client, server):
        pod.credential = grid.ca.issue(pod.identity, ends_s=CENTURY_S)
    far_ip, _ = add_far_network(grid, node)
    listener = server.listen(80)
    upgrades.enable(grid)
    grid.start(streamWindow=16384)

    def open_flow(source):
        near = source.connect(server.ip, 80)
        return near, server.own(apps.accept(listener))

    open_flow(client)
    near, far = open_flow(client)
    apps.send_and_finish(near, b"that is all")
    apps.read_to_end(far)
    open_flow(outsider)
    apps.assert_echoes(client.connect(far_ip, 80))
    apps.fill(open_flow(client)[0])

    parcels = {}

    def keep(message):
        for state in message[handover.STATE]:
            tunnels = Message(state).messages(3)
            name = ["plain", "single", "double"][len(tunnels)]
            if name == "single":
                name = "server" if tunnels[0][3] else "client"
            parcels[name] = textwrap.wrap(base64.b64encode(state).decode(), 96)
        return [message]

    handover.interpose(node, keep)
    upgrades.upgrade(node)
    return parcels


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        made = Grid(folder)
        try:
            print(json.dumps(record(made), indent=1, sort_keys=True))
        finally:
            made.close()
