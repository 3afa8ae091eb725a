"""One pod's trouble, or a stranger's mischief, costs no other pod anything."""

import contextlib
import json
import re
import time

import pytest
from testbed import apps, endpoints, hbone
from testbed.hoards import BLOCK, KIB, MIB, assert_intact, budget_resets, fill_all, open_flows
from testbed.upgrades import Repeating
from testbed.waiting import wait_until

pytestmark = [
    pytest.mark.settings(logLevel="info", **endpoints.SETTINGS),
    pytest.mark.usefixtures("many_descriptors"),
]
SMALL_BUFFERS = {"net.ipv4.tcp_wmem": "4096 65536 65536"}
OPENED = "istio_tcp_connections_opened_total"


def held_bytes(node):
    return endpoints.Metrics(node).total("hboned_buffered_bytes")


@pytest.mark.parametrize("length", [1, 16000], ids=["a byte", "most of a record"])
def test_a_stranger_at_the_tunnel_port_resets_no_download(grid, length):
    n1, n2 = grid.add_nodes(2)
    reader, server = n1.add_pod("reader"), n2.add_pod("server")
    targets = [reader, *(n1.add_pod(f"target{number}") for number in range(3))]
    stranger = n1.add_outsider("stranger")
    server.sysctl(SMALL_BUFFERS)
    reader.serve(8080)
    grid.start(workers=2, bufferBudget=16 * MIB, handshakeTimeout="60s")
    readers, writers = open_flows(reader, server, 20)
    written = fill_all(writers)
    held, descriptors = held_bytes(n1), n1.daemon.descriptor_count()

    for number in range(2000):
        with contextlib.suppress(ConnectionError):
            connection = stranger.connect(targets[number % 4].ip, hbone.PORT)
            connection.sendall((b"\x16\3\1\x40\0" + BLOCK)[:length])
    apps.assert_echoes(server.connect(reader.ip, 8080))
    wait_until(lambda: n1.daemon.descriptor_count() < descriptors + 150, "the oldest to be closed")
    assert held_bytes(n1) < held + MIB
    assert budget_resets(n1) == 0
    for end, count in zip(readers, written):
        assert_intact(end, count)


def test_a_flood_of_handshakes_closes_its_own_on_every_worker(grid):
    (node,) = grid.add_nodes(1)
    server, peer = node.add_pod("server"), node.add_peer("peer")
    stranger = node.add_outsider("stranger")
    server.serve(8080)
    grid.start(workers=8, podMaxHandshakes=4, handshakeTimeout="60s")
    descriptors = node.daemon.descriptor_count()
    slow = peer.connect(server.ip, hbone.PORT)
    for _ in range(100):
        with contextlib.suppress(ConnectionError):
            stranger.connect(server.ip, hbone.PORT)
    apps.assert_echoes(hbone.dial(peer, server).open(f"{server.ip}:8080"))
    wait_until(lambda: node.daemon.descriptor_count() <= descriptors + 4 + 2, "the cap to hold")
    tunnel = peer.own(hbone.Tunnel(slow, grid.ca.tls_context(peer.credential)))
    apps.assert_echoes(tunnel.open(f"{server.ip}:8080"))


def test_a_light_pod_on_one_worker_loses_nothing_to_a_heavy_one_on_all(grid):
    (node,) = grid.add_nodes(1)
    light, heavy, peer = node.add_pod("light"), node.add_pod("heavy"), node.add_peer("peer")
    listeners = {}
    for pod in (light, heavy):
        pod.sysctl({"net.ipv4.tcp_rmem": "4096 4096 4096", "net.ipv4.tcp_wmem": "4096 4096 4096"})
        listeners[pod] = pod.listen(8080)
    grid.start(workers=8, bufferBudget=24 * MIB)

    def stall(pod, size):
        stream = hbone.dial(peer, pod).open(f"{pod.ip}:8080")
        return stream, pod.own(apps.accept(listeners[pod])), (BLOCK * 4)[:size]

    spared, reader, data = stall(light, 7 * MIB // 2)
    spared.sendall(data)
    for stream, _, bytes_ in [stall(heavy, MIB) for _ in range(24)]:
        apps.in_background(stream.sendall, bytes_)
    wait_until(
        lambda: budget_resets(node) > 0 and held_bytes(node) < 20 * MIB, "the heavy pod to pay"
    )
    intact = apps.read_exactly(reader, len(data)) == data
    assert intact
    assert {line["dst.workload"] for line in node.daemon.find(error=re.compile("budget"))} == {
        "heavy"
    }


@pytest.mark.parametrize("sender", ["in the mesh", "outside"])
@pytest.mark.parametrize(
    ("count", "budget", "seconds"),
    [(100, 12 * MIB, 8), pytest.param(240, 32 * MIB, 30, marks=pytest.mark.slow)],
)
def test_readers_that_make_progress_are_slowed_and_never_reset(
    grid, sender, count, budget, seconds
):
    n1, n2 = grid.add_nodes(2)
    client = n1.add_pod("client")
    server = (n2.add_pod if sender == "in the mesh" else n2.add_outsider)("server")
    server.sysctl(SMALL_BUFFERS)
    grid.start(workers=2, bufferBudget=budget)
    readers, writers = open_flows(client, server, count)
    for writer in writers:
        writer.settimeout(None)
        apps.in_background(writer.sendall, BLOCK * 16)
    peak, end, offset = 0, time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for reader in readers:
            assert apps.read_exactly(reader, 4 * KIB) == BLOCK[offset : offset + 4 * KIB]
        offset = (offset + 4 * KIB) % MIB
        peak = max(peak, held_bytes(n1))
        time.sleep(0.1)
    assert budget_resets(n1) == 0
    assert budget / 3 < peak < budget
    for connection in readers + writers:
        apps.abort(connection)


@pytest.mark.settings(workers=1)
def test_redials_of_a_dead_service_use_up_no_other_retries(grid):
    (node,) = grid.add_nodes(1)
    eager, other, good = (node.add_pod(name) for name in ("eager", "other", "good"))
    dead = [node.add_peer(f"dead{number}") for number in range(4)]
    good.serve(8080)
    lost = grid.add_service("lost", dead)
    grid.start(logLevel="warn,app=info,config=info,access=off")
    for _ in range(400):
        apps.assert_turned_away(eager, lost.ip, 80)
    # Each has an endpoint that nobody yet knows to be dead.
    services = [grid.add_service(f"web{n}", [good, node.add_peer(f"bad{n}")]) for n in range(12)]
    grid.reload()
    for number, service in enumerate(services):
        apps.assert_turned_away(eager, lost.ip, 80)
        apps.assert_echoes([other, eager][number % 2].connect(service.ip, 80))


def claim(tunnel, server, name):
    headers = [("baggage", f"k8s.deployment.name={name}"), ("x-forwarded-network", "elsewhere")]
    return tunnel.connect(f"{server.ip}:8080", headers)


@pytest.mark.parametrize("liars", [1, 6])
def test_made_up_baggage_leaves_series_for_new_workloads(grid, liars):
    (node,) = grid.add_nodes(1)
    closed, client, server = (node.add_pod(name) for name in ("closed", "client", "server"))
    peers = [node.add_peer(f"liar{number}") for number in range(liars)]
    server.serve(8080)
    closed.record["authorizationPolicies"] = ["default/none"]
    grid.add_policy("none", "Allow", [], scope="WorkloadSelector")
    grid.start(metricsMaxSeries=200, logLevel="warn,app=info,access=off")
    for peer in peers:
        tunnel = hbone.dial(peer, closed)
        for number in range(300 // liars):
            assert claim(tunnel, closed, number).status == 401
    apps.assert_echoes(client.connect(server.ip, 8080))
    endpoints.wait_for_total(node, OPENED, 2, source_principal=client.identity)
    if liars == 1:  # its own are all counted too, by its identity
        endpoints.wait_for_total(node, OPENED, 300, source_principal=peers[0].identity)


def many_ranges(policy, count):
    return [f"{11 + policy}.{n >> 8}.{n & 255}.0/25" for n in range(count)]


@pytest.mark.parametrize(
    ("shape", "policies", "ranges", "flows"),
    [
        ("lists", 4, 20_000, 300),
        ("rules", 2, 5_000, 300),
        pytest.param("lists", 60, 50_000, 6000, marks=pytest.mark.slow),
        pytest.param("rules", 4, 20_000, 6000, marks=pytest.mark.slow),
    ],
)
def test_a_huge_push_is_judged_while_traffic_goes_on(grid, shape, policies, ranges, flows):
    """Each flow has another source, so that no verdict can be reused."""
    (node,) = grid.add_nodes(1)
    server, outsider = node.add_pod("server"), node.add_outsider("outsider")
    outsider.ip_batch(["route add local 10.99.0.0/16 dev lo"])
    node.ip_batch([f"route add 10.99.0.0/16 via {outsider.ip} dev {outsider.link}"])
    server.serve(8080)
    listener = server.listen(8081)
    grid.start(workers=1, stallTimeout="20s", logLevel="warn,app=info,config=info")
    live = []
    for number in range(flows):
        live.append(outsider.connect(server.ip, 8081, f"10.99.{number >> 7}.{number % 128 + 1}"))
        server.own(apps.accept(listener))
    echoing, slowest = outsider.connect(server.ip, 8080), [0]

    def echo():
        start = time.monotonic()
        apps.assert_echoes(echoing)
        slowest[0] = max(slowest[0], time.monotonic() - start)

    for number in range(policies):
        listed = many_ranges(number, ranges) + ["10.99.0.1"] * (number == policies - 1)
        groups = [listed] if shape == "lists" else [[one] for one in listed]
        grid.add_policy(f"p{number}", "Deny", [[[{"sourceIps": group}]] for group in groups])
    node.daemon.config_path.write_text(json.dumps(node.config(), separators=(",", ":")))
    traffic = Repeating(echo)
    assert node.daemon.reload()["level"] == "info"
    apps.assert_reset(live[0])  # the oldest, which is judged last
    traffic.finish()
    print(f"\nslowest echo: {slowest[0] * 1000:.0f} ms")
    assert len(node.daemon.find(error=re.compile("policy rejection"))) == 1
