"""The access log: ztunnel's fields, in both forms."""

import re

import pytest
from testbed import apps

COMPLETE = "connection complete"


def fields_of(record):
    assert re.fullmatch(r"\d+ms", record.get("duration", "0ms"))
    return {key: value for key, value in record.items() if key not in ("time", "duration")}


def answer_twice(connection):
    connection.sendall(apps.read_to_end(connection) * 2)


def test_each_end_logs_the_connection_from_its_own_pods_view(grid):
    n1, n2 = grid.add_nodes(2)
    client = n1.add_pod("client", clusterId="east")
    server = n2.add_pod("server", namespace="shop", clusterId="west")
    service = grid.add_service("web", [server], namespace="shop")
    server.serve(8080, answer_twice)
    grid.start()
    connection = client.connect(service.ip, 80)
    source = f"{client.ip}:{connection.getsockname()[1]}"
    assert apps.exchange(connection, bytes(10)) == bytes(20)
    shared = {
        "scope": "access",
        "src.workload": "client",
        "src.namespace": "default",
        "src.identity": client.identity,
        "src.cluster": "east",
        "dst.addr": f"{server.ip}:15008",
        "dst.hbone_addr": f"{server.ip}:8080",
        "dst.service": "web.shop.svc.cluster.local",
        "dst.workload": "server",
        "dst.namespace": "shop",
        "dst.identity": server.identity,
        "dst.cluster": "west",
    }
    complete = {**shared, "level": "info", "message": COMPLETE}
    outbound = {"src.addr": source, "direction": "outbound"}
    assert fields_of(n1.daemon.wait_for(COMPLETE)) == {
        **complete,
        **outbound,
        "bytes_sent": 10,
        "bytes_recv": 20,
    }
    (opened,) = map(fields_of, n1.daemon.find("connection opened"))
    assert opened == {**shared, **outbound, "level": "debug", "message": "connection opened"}
    inbound = fields_of(n2.daemon.wait_for(COMPLETE))
    assert inbound.pop("src.addr").startswith(f"{client.ip}:")
    assert inbound == {**complete, "direction": "inbound", "bytes_sent": 20, "bytes_recv": 10}


@pytest.mark.settings(logFormat="plain", logLevel="info")
def test_a_plain_line_leaves_out_what_is_unknown(grid):
    (node,) = grid.add_nodes(1)
    client, outsider = node.add_pod("client", clusterId="east"), node.add_outsider("outsider")
    outsider.serve(80)
    grid.start()
    connection = client.connect(outsider.ipv6, 80)
    port = connection.getsockname()[1]
    apps.exchange(connection, b"abc")
    line = node.daemon.wait_for(COMPLETE, level="info", scope="access")
    assert re.sub(r'"\d+ms"', "TIME", line["fields"]) == (
        f'src.addr=[{client.ipv6}]:{port} src.workload="client" src.namespace="default" '
        f'src.cluster="east" dst.addr=[{outsider.ipv6}]:80 direction="outbound" '
        "bytes_sent=3 bytes_recv=3 duration=TIME"
    )
    assert node.daemon.find("connection opened") == []


def test_plaintext_has_no_identities(inbound):
    apps.exchange(inbound.peer.connect(inbound.server.ip, 8080), b"x")
    line = inbound.daemon.wait_for(COMPLETE, {"src.workload": "peer", "dst.workload": "server"})
    assert line["dst.addr"] == inbound.authority
    assert not {"src.identity", "dst.identity", "dst.hbone_addr"} & line.keys()


def test_a_failure_is_one_error_line_with_its_cause(grid, pair):
    grid.add_policy("no-entry", "Deny", [[]])
    grid.reload()
    apps.assert_turned_away(pair.client, pair.server.ip, 8080)
    for node, cause in [(pair.n1, "401"), (pair.n2, "policy rejection.*default/no-entry")]:
        node.daemon.wait_for(COMPLETE, level="error", error=re.compile(cause), bytes_sent=0)
        node.daemon.stop()
        assert len(node.daemon.find(COMPLETE)) == 1


def test_early_refusals_are_warnings_and_rationed(inbound):
    for _ in range(150):
        assert inbound.tunnel.connect("192.0.2.1:80").status == 400
    inbound.tunnel.close()
    inbound.daemon.stop()
    lines = inbound.daemon.find("connection failed", level="warn", direction="inbound")
    assert 1 <= len(lines) < 150
    assert lines[0]["src.addr"].startswith(f"{inbound.peer.ip}:")
    assert lines[0]["dst.addr"] == f"{inbound.server.ip}:15008"
    assert lines[0]["error"]


@pytest.mark.parametrize("form", ["json", "plain"])
def test_names_from_a_peer_stay_text(request, grid, form):
    grid.settings["logFormat"] = form
    inbound = request.getfixturevalue("inbound")
    baggage = b'k8s.deployment.name=a"\tb\\'
    headers = [("baggage", baggage), ("x-forwarded-network", "elsewhere")]
    apps.exchange(inbound.tunnel.open(inbound.authority, headers), b"x")
    line = inbound.daemon.wait_for(COMPLETE)
    if form == "json":
        assert line["src.workload"] == 'a"\tb\\'
    else:
        assert r' src.workload="a\"\tb\\" ' in line["fields"]
