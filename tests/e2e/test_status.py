"""`hboned status`, and how the three tools find their daemon."""

import json
import os
import re
import socket

import pytest
from testbed import apps
from testbed.command import complaint, hboned
from testbed.daemon import BINARY
from testbed.waiting import wait_until

NOBODY = 65534


def status(node, *options):
    result = hboned(node, "status", "--json", *options)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


def test_both_ends_show_their_pod_certificate_tunnel_and_flow(pair):
    connection = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080), b"12345")
    for pod, peer, direction in [
        (pair.client, pair.server, "outbound"),
        (pair.server, pair.client, "inbound"),
    ]:
        shown = status(pod.node)
        (row,), (certificate,) = shown["pods"], shown["certificates"]
        (tunnel,), (flow,) = shown["tunnels"], shown["flows"]
        assert shown["ready"] is True
        assert (row["state"], row["identity"], row["addresses"]) == (
            "served",
            pod.identity,
            pod.ips,
        )
        assert 86400 - 600 < certificate["secondsLeft"] <= 86400
        assert (tunnel["direction"], tunnel["identity"]) == (direction, peer.identity)
        assert (tunnel["streams"], tunnel["blockedStreams"]) == (1, 0)
        assert tunnel["roundTripMicroseconds"] > 0
        assert tunnel["sendWindow"] == tunnel["receiveWindow"] == (16 << 20) - 5
        assert flow["destination"] == f"{pair.server.ip}:8080"
        assert (flow["protocol"], flow["bytesSent"], flow["bytesReceived"]) == ("HBONE", 5, 5)

    text = hboned(pair.n1, "status").stdout
    assert re.match(r"hboned \S+: ready\n", text)
    assert re.search(rf"{pair.client.identity} +available +23h5\dm", text)
    assert re.search(rf"default/client +outbound +open +{pair.server.ip}:15008 +1 +0 +\S+ms", text)
    assert re.search(rf"HBONE +{pair.client.ip}:{connection.getsockname()[1]} ", text)


def test_a_reader_that_stalls_shows_as_a_blocked_stream(pair):
    pair.server.listen(9090)
    connection = pair.client.connect(pair.server.ip, 9090)
    apps.fill(connection)
    wait_until(lambda: [t["blockedStreams"] for t in status(pair.n1)["tunnels"]] == [1])


@pytest.mark.settings(workers=2)
def test_long_lists_are_cut_and_can_be_narrowed(grid, ambient):
    grid.start()
    for _ in range(3):
        apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    shown = status(ambient.node, "--limit", 2)
    assert (shown["flowCount"], len(shown["flows"])) == (6, 2)
    assert "Flows: 6, of which 2 are listed" in hboned(ambient.node, "status", "--limit", 2).stdout
    for name in ("server", "default/server"):
        flows = status(ambient.node, "--pod", name)["flows"]
        assert [flow["pod"] for flow in flows] == ["default/server"] * 3
    assert 'no pod "a&b"' in complaint(hboned(ambient.node, "status", "--pod", "a&b"))
    assert "from 0 to 10000" in complaint(hboned(ambient.node, "status", "--limit", "many"))


def test_a_name_cannot_steer_the_terminal(grid):
    (node,) = grid.add_nodes(1)
    node.add_pod("red\x1b[31m\x9b\n", service_account="red")
    grid.start()
    assert "default/red?[31m???  served" in hboned(node, "status").stdout


@pytest.mark.settings(handoverEnabled=False, workers=1)
def test_the_newest_daemon_of_the_namespace_answers(grid):
    node, elsewhere = grid.add_nodes(2)
    old = node.start()
    new = node.start(env={"ZTUNNEL_WORKER_THREADS": 3})
    assert status(node)["process"]["workers"] == 3
    assert status(node, "--pid", old.pid)["process"]["workers"] == 1
    new.stop()
    assert status(node)["process"]["workers"] == 1
    assert complaint(hboned(elsewhere, "status")) == "no daemon runs in this network namespace"


def test_other_users_are_neither_answered_nor_believed(grid):
    (node,) = grid.add_nodes(1)
    impostor = node.socket(socket.AF_UNIX)
    impostor.bind("\0hboned-tools-999999999999999999")
    os.seteuid(NOBODY)
    try:
        impostor.listen()
    finally:
        os.seteuid(0)
    assert f"belongs to user {NOBODY}" in complaint(hboned(node, "status"))
    node.start()
    assert status(node)["ready"] is True
    impostor.close()

    with BINARY.open() as binary:  # its folder may be closed to other users
        path, kept = f"/proc/self/fd/{binary.fileno()}", [binary.fileno()]
        result = node.run(path, "status", user=NOBODY, pass_fds=kept, check=False)
    # A coverage build cannot write its counts as that user, and says so.
    result.stderr = re.sub(r"(?m)^profiling:.*\n", "", result.stderr)
    assert "answers only root and its own user" in complaint(result)
