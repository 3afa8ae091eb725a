"""Upgrades under traffic."""

import random

from testbed import apps


def upgrade(node, **settings):
    old = node.daemon
    node.settings.update(settings)
    node.start()
    old.wait_for("successor ready")
    old.stop()
    return old.wait_for("handed over")


def test_flows_survive_upgrades_of_both_ends(grid):
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    outsider = n1.add_outsider("outsider")
    server.serve(8080, apps.echo)
    for node in (n1, n2):
        node.settings["handoverSocket"] = grid.folder / f"{node.name}.sock"
    grid.start()
    idle = [apps.assert_echoes(pod.connect(server.ip, 8080)) for pod in [client, outsider] * 5]
    stalled = client.connect(server.ip, 8080)
    written = apps.fill(stalled)
    data = random.Random(1).randbytes(100 << 20)
    busy = apps.in_background(apps.exchange, client.connect(server.ip, 8080), data)
    for workers in (2, 1, 3):
        assert upgrade(n1, workers=workers)["flows"] >= 6
        assert upgrade(n2, workers=workers)["flows"] >= 11
        for connection in idle:
            apps.assert_echoes(connection)
    assert busy.result(60) == data
    assert apps.read_exactly(stalled, len(written)) == written
