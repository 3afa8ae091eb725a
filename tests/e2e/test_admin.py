"""The HTTP ports: readiness, the config dump, the log filter, quitting, and bad requests."""

import base64
import json
import signal
import socket

import pytest
from cryptography import x509
from testbed import apps, endpoints
from testbed.endpoints import ADMIN, READINESS, STATS, config_dump, fetch
from testbed.istiod import ADDRESS, Code
from testbed.peers import peer_binary
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(**endpoints.SETTINGS)


@pytest.fixture
def node(grid):
    (made,) = grid.add_nodes(1)
    made.add_pod("app")
    grid.start()
    return made


def raw_exchange(node, request, port=ADMIN):
    with node.connect("127.0.0.1", port) as connection:
        return apps.exchange(connection, request)


def test_each_port_serves_its_own_paths_and_methods(node):
    for port, method, path, status in [
        (READINESS, "GET", "/healthz/ready", 200),
        (READINESS, "POST", "/healthz/ready", 405),
        (READINESS, "GET", "/metrics", 404),
        (STATS, "GET", "/metrics?usedonly", 200),
        (STATS, "GET", "/stats/prometheus", 200),
        (STATS, "GET", "/config_dump", 404),
        (STATS, "POST", "/quitquitquit", 404),
        (ADMIN, "GET", "/quitquitquit", 405),
        (ADMIN, "HEAD", "/quitquitquit", 405),
        (ADMIN, "GET", "/logging", 405),
        (ADMIN, "GET", "/config_dump/", 404),
    ]:
        for ip in ["127.0.0.1", "::1"]:
            assert fetch(node, port, path, method, ip=ip).status == status, (port, method, path)
    assert fetch(node, ADMIN, "/logging").headers["Allow"] == "POST"
    assert "/config_dump" in fetch(node, ADMIN, "/").text
    assert raw_exchange(node, b"HEAD /config_dump HTTP/1.1\r\n\r\n").endswith(b"chunked\r\n\r\n")
    old = raw_exchange(node, b"GET /config_dump HTTP/1.0\r\n\r\n")
    assert json.loads(old.partition(b"\r\n\r\n")[2])["version"]["name"] == "hboned"


def test_only_the_admin_port_is_closed_to_other_hosts(grid, node):
    for ip in node.ips:
        assert fetch(grid.hub, READINESS, "/healthz/ready", ip=ip).text == "ready\n"
        assert fetch(grid.hub, STATS, "/metrics", ip=ip).status == 200
        with pytest.raises(ConnectionRefusedError):
            grid.hub.connect(ip, ADMIN)


def test_a_taken_port_stops_start_up(grid):
    (node,) = grid.add_nodes(1)
    node.listen(STATS)
    daemon = node.launch(node.config())
    daemon.wait_exit(1)
    assert "statsAddress: cannot listen on [::]:15020: Address already in use" in daemon.output()


def test_bad_requests_get_http_errors_and_leak_nothing(node):
    descriptors = node.daemon.descriptor_count()
    for request, status in [
        (b"\x16\3\1\2\0", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"GET /\0 HTTP/1.1\r\n\r\n", 400),
        (b"POST /quitquitquit HTTP/1.1\r\nHost:", 400),
        (b"POST /quitquitquit HTTP/1.1\r\nContent-Length: 5\r\n\r\nab", 400),
        (b"GET / HTTP/1.1\r\nX: " + b"y" * 100_000 + b"\r\n\r\n", 413),
        (b"POST /logging HTTP/1.1\r\nContent-Length: 100000\r\n\r\n" + bytes(100_000), 413),
    ]:
        assert raw_exchange(node, request).startswith(b"HTTP/1.1 %d " % status), request[:40]
    assert fetch(node, READINESS, "/healthz/ready").status == 200
    wait_until(lambda: node.daemon.descriptor_count() == descriptors, "sockets to close")


def test_stalled_clients_neither_lock_others_out_nor_stay(node):
    descriptors = node.daemon.descriptor_count()
    stalled = [node.connect("127.0.0.1", READINESS) for _ in range(100)]
    stalled[-1].sendall(b"GET /healthz")
    assert fetch(node, READINESS, "/healthz/ready").status == 200
    assert node.daemon.descriptor_count() <= descriptors + 64
    assert apps.read_to_end(stalled[-1]).startswith(b"HTTP/1.1 408 ")
    wait_until(lambda: node.daemon.descriptor_count() == descriptors, "sockets to close")


def test_readiness_names_what_it_waits_for(grid, istio):
    (node,) = grid.add_nodes(1)
    istio.istiod.withheld.add(ADDRESS)
    istio.cni(node).automatic = False
    istio.launch(node)
    istio.istiod.stream()

    def probe():
        response = fetch(node, READINESS, "/healthz/ready")
        return response.status, response.text.strip()

    assert probe() == (500, "not ready, pending: state manager, workload proxy manager")
    istio.istiod.release(ADDRESS)
    wait_until(lambda: probe() == (500, "not ready, pending: workload proxy manager"))
    istio.cni(node).connection().snapshot_sent()
    wait_until(lambda: probe() == (200, "ready"))


@pytest.mark.settings(drainDeadline="60s")
@pytest.mark.parametrize("how", ["signal", "request"])
def test_a_drain_fails_readiness_and_keeps_metrics(outbound, how):
    node = outbound.client.node
    connection = apps.assert_echoes(outbound.connect(), b"before")
    if how == "signal":
        node.daemon.signal(signal.SIGTERM)
    else:
        response = fetch(node, ADMIN, "/quitquitquit", "POST")
        assert (response.status, response.text) == (200, "shutdown now\n")
    node.daemon.wait_for("draining")
    response = fetch(node, READINESS, "/healthz/ready")
    assert (response.status, response.text) == (500, "not ready, draining\n")
    apps.assert_echoes(connection, b"during")
    endpoints.wait_for_total(node, "istio_tcp_sent_bytes_total", 12)
    connection.close()
    node.daemon.wait_exit()


@pytest.mark.settings(logLevel="info")
def test_the_log_filter_can_be_read_changed_and_reset(outbound):
    node = outbound.client.node
    closed = 0

    def post(query):
        response = fetch(node, ADMIN, f"/logging{query}", "POST")
        return response.status, response.text.removeprefix("current log level is ").strip()

    def make_connection(size):
        nonlocal closed
        closed += 1
        apps.exchange(outbound.connect(), bytes(size))
        endpoints.wait_for_total(node, "istio_tcp_connections_closed_total", closed)

    starting = post("")
    assert starting == post("?level=") == (200, "info")
    assert "access=off" in post("?level=access%3Doff")[1]
    make_connection(1)
    status, text = post("?level=loud&reset")
    assert (status, "loud" in text) == (400, True)
    assert "access=off" in post("")[1]
    assert post("?level=info&reset") == starting
    make_connection(2)
    assert node.daemon.wait_for("connection complete")["bytes_sent"] == 2
    assert post("?level=debug") == (200, "debug")
    assert post("?reset") == starting


@pytest.fixture
def busy(grid, istio):
    """Under Istio, with a service, a policy and a live connection within one node."""
    (node,) = grid.add_nodes(1)
    client, server = node.add_pod("client"), node.add_pod("server")
    server.serve(8080)
    service = grid.add_service("web", [server])
    grid.add_policy("gate", "Allow", [[[{"namespaces": [{"Exact": "default"}]}]]])
    istio.start(XDS_HEADER_key="header-secret", AUTH_TOKEN="token-secret")
    return node, client, server, service, apps.assert_echoes(client.connect(service.ip, 80))


def test_the_dump_shows_the_mesh_the_pods_and_their_connections(grid, busy):
    node, client, server, service, connection = busy
    response = fetch(node, ADMIN, "/config_dump")
    assert response.headers["Content-Type"] == "application/json"
    assert "-secret" not in response.text
    dump = json.loads(response.text)
    assert [workload["uid"] for workload in dump["workloads"]] == [client.uid, server.uid]
    assert list(dump["services"][0]["endpoints"]) == [server.uid]
    assert dump["policies"][0]["rules"] == grid.policies[0]["rules"]

    source = f"{client.ip}:{connection.getsockname()[1]}"
    outbound = {"src": source, "originalDst": f"{service.ip}:80", "protocol": "HBONE"}
    outbound["actualDst"] = f"{server.ip}:15008"
    assert dump["workloadState"][client.uid] == {
        "state": "Up",
        "info": {"name": "client", "namespace": "default", "serviceAccount": "client"},
        "connections": {
            "inbound": [],
            "outbound": [outbound],
        },
    }
    (inbound,) = dump["workloadState"][server.uid]["connections"]["inbound"]
    assert inbound.pop("src").startswith(f"{client.ip}:")
    target = f"{server.ip}:8080"
    assert inbound == {"originalDst": service["hostname"], "actualDst": target, "protocol": "HBONE"}

    assert [entry["identity"] for entry in dump["certificates"]] == [
        client.identity,
        server.identity,
    ]
    for entry in dump["certificates"]:
        assert (entry["state"], len(entry["certChain"]), len(entry["rootCerts"])) == (
            "Available",
            1,
            1,
        )
        for shown in entry["certChain"] + entry["rootCerts"]:
            pem = base64.b64decode(shown["pem"])
            certificate = x509.load_pem_x509_certificate(pem)
            assert b"PRIVATE" not in pem
            assert shown["serialNumber"] == str(certificate.serial_number)
            assert shown["validFrom"] == certificate.not_valid_before.isoformat() + "Z"
            assert shown["expirationTime"] == certificate.not_valid_after.isoformat() + "Z"


def test_every_view_of_istioctl_reads_the_dump(request, grid):
    istioctl = peer_binary("HBONED_ISTIOCTL")
    node, client, server, service, _ = request.getfixturevalue("busy")
    path = grid.folder / "dump.json"
    path.write_bytes(fetch(node, ADMIN, "/config_dump").body)
    for view, wanted in [
        ("workloads", server.ip),
        ("services", service.ip),
        ("policies", "gate"),
        ("certificates", client.identity),
        ("connections", "client.default"),
        ("all", "gate"),
    ]:
        command = [istioctl, "ztunnel-config", view, "--file", path]
        shown = node.run(*command, env={"HOME": str(grid.folder)})
        assert wanted in shown.stdout, view


def test_the_dump_shows_what_failed_and_keeps_odd_names_as_text(grid, istio):
    (node,) = grid.add_nodes(1)
    pod, blocked = node.add_pod("app"), node.add_pod("blocked")
    blocked.listen(15008)
    blocked.name = b'a"\n\xff'
    istio.istiod.ca_failure = Code.PERMISSION_DENIED
    istio.push()
    istio.launch(node)
    istio.cni(node).connection()

    def states():
        return {entry["identity"]: entry["state"] for entry in config_dump(node)["certificates"]}

    wait_until(lambda: "the test says no" in states().get(pod.identity, ""), "the CA's refusal")
    assert states()[pod.identity].startswith("Unavailable: ")
    pending = config_dump(node)["workloadState"][blocked.uid]
    assert (pending["state"], pending["info"]["name"]) == ("Pending", 'a"\n?')
    metrics = endpoints.Metrics(node)
    assert metrics.total("hboned_certificate_renewal_failures_total") >= 1
    assert metrics.total("workload_manager_pending_proxy_count") == 1


def test_a_large_dump_is_whole_although_the_mesh_changes_under_it(grid):
    (node,) = grid.add_nodes(1)
    node.add_pod("app")
    record = {"namespace": "default", "workloadIps": [], "canonicalName": "x" * 200}
    grid.workloads = [{**record, "uid": f"w{n}", "name": f"w{n}"} for n in range(3000)]
    grid.start()
    slow, quitter = node.socket(), node.socket()
    for connection in slow, quitter:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", ADMIN))
        connection.sendall(b"GET /config_dump HTTP/1.0\r\n\r\n")
        assert connection.recv(1) == b"H"
    apps.abort(quitter)
    grid.workloads = []
    grid.reload()
    assert len(config_dump(node)["workloads"]) == 1
    assert len(json.loads(apps.read_to_end(slow).partition(b"\r\n\r\n")[2])["workloads"]) == 3001
