"""/metrics: ztunnel's names and labels, both formats, and series that do not grow for ever."""

import datetime
import gzip
import re
import resource
import subprocess

import pytest
from testbed import apps, endpoints, hbone
from testbed.endpoints import OPEN_METRICS, STATS, Metrics, fetch, wait_for_total
from testbed.name_server import resolv_conf
from testbed.peers import peer_binary
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(**endpoints.SETTINGS)
OPENED = "istio_tcp_connections_opened_total"
CLOSED = "istio_tcp_connections_closed_total"
FAILED = "istio_tcp_connections_failed_total"


def described(name):
    return {
        "workloadName": f"{name}-deployment",
        "canonicalName": f"{name}-app",
        "canonicalRevision": "v1",
        "clusterId": "east",
        "locality": {"region": "r1", "zone": f"{name}-zone", "subzone": ""},
    }


def labels_of(end, pod):
    labels = {
        "workload": f"{pod.name}-deployment",
        "workload_namespace": pod.namespace,
        "canonical_service": f"{pod.name}-app",
        "app": f"{pod.name}-app",
        "canonical_revision": "v1",
        "version": "v1",
        "cluster": "east",
        "principal": pod.identity,
        "region": "r1",
        "zone": f"{pod.name}-zone",
    }
    return {f"{end}_{key}": value for key, value in labels.items()}


def answer_twice(connection):
    connection.sendall(apps.read_exactly(connection, 10) * 2)
    apps.read_to_end(connection)


def assert_promtool_accepts(node):
    page = fetch(node, STATS, "/metrics").body
    result = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True)
    # Its linter dislikes two of ztunnel's names.
    remarks = result.stderr.decode().splitlines()
    assert [line.split()[0] for line in remarks] == [
        "workload_manager_active_proxy_count",
        "workload_manager_pending_proxy_count",
    ]


def test_both_ends_report_a_connection_as_ztunnel_does(grid):
    n1, n2 = grid.add_nodes(2)
    client = n1.add_pod("client", **described("client"))
    server = n2.add_pod("server", namespace="shop", **described("server"))
    service = grid.add_service("web", [server], namespace="shop")
    server.serve(8080, answer_twice)
    grid.start()
    connection = client.connect(service.ip, 80)
    connection.sendall(bytes(10))
    apps.read_exactly(connection, 20)
    shared = {
        **labels_of("source", client),
        **labels_of("destination", server),
        "destination_service": "web.shop.svc.cluster.local",
        "destination_service_name": "web",
        "destination_service_namespace": "shop",
        "request_protocol": "tcp",
        "response_flags": "-",
        "connection_security_policy": "mutual_tls",
    }
    for node, reporter in [(n1, "source"), (n2, "destination")]:
        metrics = wait_for_total(node, "istio_tcp_sent_bytes_total", 20)
        for name, value in [(OPENED, 1), (CLOSED, 0), ("istio_tcp_received_bytes_total", 10)]:
            (sample,) = metrics.find(name)
            assert (sample.labels, sample.value) == ({**shared, "reporter": reporter}, value)
        assert metrics.total("istio_tcp_sockets_open", reporter=reporter) >= 1
        assert metrics.total("hboned_tunnels_open", reporter=reporter) == 1
        assert_promtool_accepts(node)

    connection.close()
    assert apps.exchange(client.connect(service.ip, 80), bytes(10)) == bytes(20)
    for node in n2, n1:
        metrics = wait_for_total(node, CLOSED, 2, response_flags="-")
        assert metrics.find(FAILED) == []
    assert [metrics.total(f"hboned_pool_{name}_total") for name in ("dials", "hits")] == [1, 1]
    wait_for_total(n1, "istio_tcp_sockets_open", 0)


def test_real_ztunnel_reports_the_same_samples_and_log_fields(grid, istio):
    ztunnel = peer_binary("HBONED_ZTUNNEL")
    (node,) = grid.add_nodes(1)
    client, server = (node.add_pod(name, **described(name)) for name in ["client", "server"])
    plain, outsider = node.add_peer("plain", **described("plain")), node.add_outsider("outsider")
    service = grid.add_service("web", [server])
    for host in server, outsider:
        host.serve(8080, answer_twice)

    def report(**options):
        istio.start(RUST_LOG="info", **options)
        for source, ip, port in [
            (client, service.ip, 80),
            (client, outsider.ip, 8080),
            (plain, server.ip, 8080),
            (outsider, server.ip, 8080),
        ]:
            assert apps.exchange(source.connect(ip, port), bytes(10)) == bytes(20)
        node.daemon.wait_for("connection complete", count=5)
        page = fetch(node, STATS, "/metrics").text
        node.daemon.stop()
        samples = [
            (line.partition("{")[0], sorted(re.findall(r'\w+="[^"]*"', line)), line.split()[-1])
            for line in page.splitlines()
            if line.startswith("istio_tcp_") and "sockets_open" not in line
        ]
        varying = ("time", "duration", "src.addr", "proxy", "outbound", "inbound")
        lines = [
            sorted(item for item in line.items() if item[0] not in varying)
            for line in node.daemon.find("connection complete")
        ]
        return sorted(samples), sorted(lines)

    ours, theirs = report(), report(binary=ztunnel)
    assert ours[0] == theirs[0]
    assert ours[1] == theirs[1]


def test_failures_carry_their_flag(grid, pair):
    apps.assert_turned_away(pair.client, pair.server.ip, 1)
    grid.add_policy("closed", "Deny", [[]])
    grid.reload()
    apps.assert_turned_away(pair.client, pair.server.ip, 8080)
    for node in pair.n1, pair.n2:
        metrics = wait_for_total(node, CLOSED, 2)
        assert metrics.total(OPENED, response_flags="-") == 2
        for name in CLOSED, FAILED:
            counts = {s.labels["response_flags"]: s.value for s in metrics.find(name) if s.value}
            assert counts == {"CONNECT": 1, "DENY": 1}


def test_plaintext_has_no_source_principal(grid, inbound):
    outsider = inbound.server.node.add_outsider("outsider")
    for source in inbound.peer, outsider:
        apps.assert_echoes(source.connect(inbound.server.ip, 8080))
    labels = {"connection_security_policy": "unknown", "source_principal": "unknown"}
    metrics = wait_for_total(inbound.server.node, OPENED, 2, **labels)
    namespaces = {sample.labels["source_workload_namespace"] for sample in metrics.find(OPENED)}
    assert namespaces == {"default", "unknown"}


@pytest.mark.settings(workers=3)
def test_workers_add_up_to_one_series(grid):
    (node,) = grid.add_nodes(1)
    replicas = [node.add_pod(f"web-{n}", service_account="web") for n in range(3)]
    outsider = node.add_outsider("outsider")
    outsider.serve(80)
    grid.start()
    for total in 3, 6:
        for pod in replicas:
            assert apps.exchange(pod.connect(outsider.ip, 80), b"ab") == b"ab"
        metrics = wait_for_total(node, CLOSED, total)
        assert [s.value for s in metrics.find("istio_tcp_sent_bytes_total")] == [2 * total]


def test_the_format_and_the_encoding_follow_the_request(inbound):
    node = inbound.server.node
    apps.assert_echoes(inbound.tunnel.open(inbound.authority))
    plain = fetch(node, STATS, "/metrics")
    assert plain.headers["Content-Type"].startswith("text/plain")
    assert f"# TYPE {OPENED} counter" in plain.text
    headers = {"Accept": f"{OPEN_METRICS},text/plain;q=0.5", "Accept-Encoding": "deflate, gzip"}
    packed = fetch(node, STATS, "/metrics", headers=headers)
    assert packed.headers["Content-Type"].startswith("application/openmetrics-text")
    assert packed.headers["Content-Encoding"] == "gzip"
    text = gzip.decompress(packed.body).decode()
    assert f"\n{OPENED}{{" in text and text.endswith("\n# EOF\n")


def test_the_node_reports_on_itself(grid, istio):
    (node,) = grid.add_nodes(1)
    pod, gone = node.add_pod("app"), node.add_pod("gone")
    resolv = resolv_conf(grid, node.ip)
    istio.start(
        ISTIO_META_ISTIO_VERSION='1.2"3', ISTIO_META_DNS_CAPTURE="true", HBONED_RESOLV_CONF=resolv
    )
    istio.cni(node).delete(gone)
    istio.istiod.stream().end()
    istio.istiod.stream(2)
    pod.run("dig", "-r", "+tries=1", "+time=20", "-p", 15053, "@127.0.0.1", "a.test")
    name = "hboned_certificate_expiry_timestamp_seconds"
    metrics = wait_until(lambda: (m := Metrics(node)).find(name, identity=pod.identity) and m)

    leaf = endpoints.config_dump(node)["certificates"][0]["certChain"][0]
    expiry = datetime.datetime.fromisoformat(leaf["expirationTime"]).timestamp()
    assert metrics.total(name, identity=pod.identity) == expiry
    assert metrics.total("istio_build", component="ztunnel", tag='1.2"3') == 1
    assert metrics.total("istio_xds_connection_terminations_total") == 1
    for name in "istio_xds_message_total", "istio_xds_message_bytes_total":
        assert metrics.total(name, url="type.googleapis.com/istio.workload.Address") > 0
    names = ["active_proxy_count", "proxies_started_total", "proxies_stopped_total"]
    assert [metrics.total(f"workload_manager_{name}") for name in names] == [1, 2, 1]
    assert metrics.total("istio_dns_upstream_failures_total") == 1
    assert metrics.total("process_max_fds") == resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    # The scrape's own connection is one of them.
    wait_until(
        lambda: Metrics(node).total("process_open_fds") == node.daemon.descriptor_count() + 1
    )
    assert_promtool_accepts(node)


def test_a_certificate_file_that_cannot_be_reloaded_is_counted(inbound):
    name = "hboned_certificate_renewal_failures_total"
    assert Metrics(inbound.server.node).total(name) == 0
    inbound.server.credential.key_path.write_text("no key")
    metrics = wait_until(lambda: (m := Metrics(inbound.server.node)).total(name) and m)
    labels = {"identity": inbound.server.identity, "workload": "default/server"}
    assert metrics.total("hboned_certificate_expiry_timestamp_seconds", **labels) > 0


def visit(inbound, names):
    """Makes a connection for each name, as a workload of another network."""
    streams = []
    for name in names:
        baggage = b"k8s.namespace.name=far,k8s.deployment.name=" + name
        headers = [("baggage", baggage), ("x-forwarded-network", "elsewhere")]
        streams.append(inbound.tunnel.connect(inbound.authority, headers))
    for stream in streams:
        assert (stream.status, apps.exchange(stream, b"x")) == (200, b"x")


def sources(metrics):
    return sorted(sample.labels["source_workload"] for sample in metrics.find(OPENED))


def test_the_pods_own_network_is_not_foreign_where_the_setting_is_unset(grid, inbound):
    for pod in (inbound.peer, inbound.server):
        pod.record |= {"network": "east", "workloadName": pod.name}
    grid.reload()
    tunnel = hbone.dial(inbound.peer, inbound.server)
    apps.exchange(tunnel.open(inbound.authority, [("x-forwarded-network", "east")]), b"x")
    assert sources(wait_for_total(inbound.server.node, OPENED, 1)) == [inbound.peer.name]


def test_labels_from_a_peer_stay_text(inbound):
    visit(inbound, [b'a"} 1 # \\', b"\xc3(\xff"])
    metrics = wait_for_total(inbound.server.node, OPENED, 2)
    assert 'a"} 1 # \\' in sources(metrics)
    assert_promtool_accepts(inbound.server.node)


@pytest.mark.settings(metricsMaxSeries=5)
def test_past_the_cap_connections_work_and_count_as_overflow(inbound):
    visit(inbound, [b"w%d" % number for number in range(8)] + [b"w0"])
    metrics = wait_for_total(inbound.server.node, CLOSED, 6)
    assert sources(metrics) == ["w0", "w1", "w2", "w3", "w4"]
    assert metrics.total("hboned_metrics_series") == 5
    assert metrics.total("hboned_metrics_overflow_total") == 3


@pytest.mark.settings(metricsDroppedLabels="source_workload, destination_zone")
def test_dropped_labels_merge_series(inbound):
    visit(inbound, [b"one", b"two"])
    (sample,) = wait_for_total(inbound.server.node, CLOSED, 2).find(OPENED)
    assert not {"source_workload", "destination_zone"} & sample.labels.keys()


@pytest.mark.settings(metricsDroppedLabels="source_app,sauce_version")
def test_a_misspelt_label_stops_start_up(grid):
    (node,) = grid.add_nodes(1)
    daemon = node.launch(node.config())
    daemon.wait_exit(1)
    assert '"sauce_version" is not a label' in daemon.output()


@pytest.mark.settings(metricsExpiry="200ms")
def test_series_expire_once_idle_and_gone_from_the_mesh(grid):
    (node,) = grid.add_nodes(1)
    server = node.add_pod("server")
    server.serve(8080)
    peers = {name: node.add_peer(name, workloadName=name) for name in ["busy", "gone", "kept"]}
    grid.start()
    streams = {
        name: apps.assert_echoes(hbone.dial(peer, server).open(f"{server.ip}:8080"))
        for name, peer in peers.items()
    }
    for name in "kept", "gone":
        apps.exchange(streams[name], b"")
    assert sources(wait_for_total(node, CLOSED, 2)) == ["busy", "gone", "kept"]

    peers["gone"].record = peers["busy"].record = None
    peers["kept"].record["status"] = "Unhealthy"  # a new record for the same workload
    grid.reload()
    wait_until(lambda: sources(Metrics(node)) == ["busy", "kept"], "one series to expire")
    apps.exchange(streams["busy"], b"")
    wait_until(lambda: sources(Metrics(node)) == ["kept"], "the other to expire")


@pytest.mark.settings(metricsExpiry="200ms", logLevel="info,access=off")
def test_the_page_shrinks_back_after_many_workloads_came_and_went(inbound):
    node = inbound.server.node
    lines = len(Metrics(node).samples)
    for batch in range(3):
        visit(inbound, [b"w%d-%d" % (batch, number) for number in range(20)])
    assert Metrics(node).total("hboned_metrics_series") >= 1
    assert len(wait_for_total(node, "hboned_metrics_series", 0).samples) == lines


@pytest.mark.parametrize("case", ["the endpoint's address", "records with a network"])
def test_a_service_that_only_the_second_lookup_finds_is_still_named(grid, ambient, case):
    client, server = ambient.client, ambient.server
    service = grid.add_service("web", [server])
    if case == "the endpoint's address":
        service["vips"] = [f"/{server.ip}"]
    else:
        service["vips"] = [f"east/{service.ip}"]
        client.record["network"] = server.record["network"] = "east"
    grid.start(**endpoints.SETTINGS)
    apps.assert_echoes(client.connect(service.ip, 80))
    for reporter in ("source", "destination"):
        labels = {"reporter": reporter, "destination_service": service["hostname"]}
        endpoints.wait_for_total(ambient.node, "istio_tcp_connections_opened_total", 1, **labels)
