"""Endpoints, nodes, clocks and control planes that fail hurt only their own traffic."""

import collections
import datetime
import re
import socket
import time
from types import SimpleNamespace

import pytest
from testbed import apps, endpoints, faults, hbone, links
from testbed.name_server import NameServer, resolv_conf
from testbed.waiting import PATIENCE_S, wait_until

QUICK_PINGS = {"pingInterval": "200ms", "pingTimeout": "1500ms"}
QUICK_KEEPALIVES = {"keepaliveTime": "1s", "keepaliveInterval": "1s", "keepaliveRetries": 2}


def short_and_default(settings, promise_s):
    """Runs a test on shortened settings, and in `make test-slow` on the defaults."""
    return pytest.mark.parametrize(
        "limit_s",
        [
            pytest.param(PATIENCE_S, id="short", marks=pytest.mark.settings(**settings)),
            pytest.param(
                promise_s, id="default", marks=[pytest.mark.slow, pytest.mark.timeout(400)]
            ),
        ],
    )


@pytest.fixture
def site(grid):
    """A `client`, a `good` pod that says its name, and a `bad` peer with nothing behind it."""
    (node,) = grid.add_nodes(1)
    client, good, bad = node.add_pod("client"), node.add_pod("good"), node.add_peer("bad")
    grid.settings.update(endpoints.SETTINGS, connectTimeout="60s")

    def answers(service, count=30):
        return collections.Counter(answer(service) for _ in range(count))

    def answer(service):
        try:
            return apps.ask(client, service.ip, 80)
        except ConnectionResetError:
            return "reset"

    return SimpleNamespace(
        node=node,
        client=client,
        good=good,
        bad=bad,
        app=good.serve(8080, apps.saying("good")),
        answers=answers,
        retries=lambda: endpoints.Metrics(node).total("hboned_retries_total"),
    )


@pytest.mark.parametrize("fault", ["closed", "black hole", "503", "plain black hole"])
def test_one_bad_endpoint_fails_no_connection_and_is_remembered(grid, site, fault):
    if fault == "503":
        hbone.HboneServer(site.bad, lambda stream: stream.respond(503))
    elif "black hole" in fault:
        links.drop(site.bad, "meta l4proto tcp")
        site.bad.record["protocol"] = "TCP" if "plain" in fault else "HBONE"
    site.bad.record["capacity"] = 100
    service = grid.add_service("web", [site.bad, site.good])
    grid.start()
    assert site.answers(service) == {"good": 30}
    assert len(site.app.peers) == 30, "the application saw a phantom connection"
    assert 1 <= site.retries() <= 6
    assert not site.client.run("ss", "-Htn", "state", "syn-sent").stdout, "a loser still dials"


def test_a_slow_answer_is_not_raced_and_a_denial_is_not_retried(grid, site):
    server = hbone.HboneServer(site.bad, lambda stream: None)
    site.bad.record["capacity"] = 4_000_000_000
    service = grid.add_service("web", [site.bad, site.good])
    grid.start()
    site.client.connect(site.bad.ip, 8080)  # so that no handshake is raced
    server.request(0)
    connection = site.client.connect(service.ip, 80)
    stream = server.request(1)
    connection.settimeout(0.6)
    with pytest.raises(TimeoutError):
        connection.recv(1)
    connection.settimeout(PATIENCE_S)
    stream.respond(401)
    apps.assert_reset(connection)
    assert (site.app.peers, site.retries()) == ([], 0)


def test_retries_can_be_turned_off(grid, site):
    site.bad.record["capacity"] = 4_000_000_000
    service = grid.add_service("web", [site.bad, site.good])
    grid.start(retriesEnabled=False)
    assert site.answers(service, 1) == {"reset": 1}
    assert site.retries() == 0


@pytest.mark.settings(workers=1)
def test_retries_stay_in_the_locality_and_within_their_budget(grid, site):
    near = [site.bad, *(site.node.add_peer(f"bad{number}") for number in range(3))]
    for pod in [site.client, *near]:
        pod.record["locality"] = {"region": "here", "zone": "", "subzone": ""}
    balancer = {"mode": "Strict", "routingPreferences": ["Region"], "healthPolicy": "OnlyHealthy"}
    service = grid.add_service("web", [*near, site.good], loadBalancer=balancer)
    grid.start(logLevel="warn,app=info,access=off")
    assert site.answers(service, 400) == {"reset": 400}
    assert 1000 <= site.retries() <= 1000 + 400 / 5


def test_the_less_loaded_endpoint_is_chosen_for_its_capacity(grid, site):
    small, large = site.node.add_pod("small"), site.node.add_pod("large", capacity=3)
    servers = [pod.serve(8080) for pod in (small, large)]
    service = grid.add_service("web", [small, large])
    grid.start()
    for count in range(1, 81):
        apps.assert_echoes(site.client.connect(service.ip, 80))
        assert abs(servers[0].open_count - count / 4) <= 2


def serve_hostname(grid, ips):
    """A service whose one endpoint is a hostname with these addresses."""
    names = NameServer(grid.hub, "10.255.0.53")
    names.add("db.test", "A", *(ip for ip in ips if "." in ip))
    names.add("db.test", "AAAA", *(ip for ip in ips if ":" in ip))
    resolv_conf(grid, "10.255.0.53")
    return grid.add_hostname_service("db.test")


def test_the_addresses_of_a_hostname_are_raced_and_remembered(grid, site):
    closed, silent, alive = (site.node.add_outsider(name) for name in ("closed", "silent", "alive"))
    links.drop(silent, "meta l4proto tcp")
    alive.serve(8080, apps.saying("alive"))
    service = serve_hostname(grid, [closed.ipv4, *silent.ips, alive.ipv6])
    grid.start()
    assert site.answers(service) == {"alive": 30}
    assert 1 <= site.retries() <= 9


def test_a_hostname_never_leads_plaintext_into_a_mesh_range(grid, site):
    outsider = site.node.add_outsider("outsider")
    app = outsider.serve(8080, apps.saying("outsider"))
    service = serve_hostname(grid, outsider.ips)
    daemon = site.node.launch({**site.node.config(), "meshRanges": ["10.1.0.0/16"]}).wait_ready()
    assert site.answers(service, 2) == {"outsider": 2}
    daemon.reload({**site.node.config(), "meshRanges": ["10.1.0.0/16", "fd00:1::/64"]})
    assert site.answers(service, 1) == {"reset": 1}
    daemon.wait_for(scope="access", error=re.compile("requires mutual TLS"))
    assert app.peers == [site.client.ipv6] * 2


@pytest.mark.parametrize("account", ["server", "another"])
def test_the_first_connection_to_a_reused_ip_works(grid, pair, account):
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    pair.n2.ip_batch([f"link delete {pair.server.link}"])  # so no FIN or reset gets out
    grid.hub.own(pair.n2.pods.pop())
    successor = pair.n2.add_pod("successor", service_account=account)
    assert successor.ip == pair.server.ip
    successor.serve(8080, apps.saying("successor"))
    grid.reload()
    assert apps.ask(pair.client, successor.ip, 8080) == "successor"


def test_a_refused_dial_is_a_reset_on_every_path(grid, site):
    outsider = site.node.add_outsider("outsider")
    grid.start()
    for source, target in [
        (site.client, site.good),
        (site.client, site.bad),
        (site.client, outsider),
        (outsider, site.good),
    ]:
        with pytest.raises(ConnectionResetError):
            apps.ask(source, target.ip, 81)


@short_and_default(QUICK_PINGS, 35)
def test_a_vanished_node_resets_its_flows_at_both_ends(grid, pair, limit_s):
    listener = pair.server.listen(8081)
    ends = [pair.client.connect(pair.server.ip, 8081), pair.server.own(apps.accept(listener))]
    busy = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    links.drop(grid.hub, hook="forward")
    deadline = time.monotonic() + limit_s
    busy.sendall(b"into the void")
    for end in [*ends, busy]:
        end.settimeout(max(deadline - time.monotonic(), 0.01))
        apps.assert_reset(end)
    links.mend(grid.hub)
    apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))


def test_keepalives_run_on_every_leg(pair):
    outsider = pair.n2.add_outsider("outsider")
    outsider.serve(8080)
    for source, target in [
        (pair.client, pair.server),
        (pair.client, outsider),
        (outsider, pair.server),
    ]:
        apps.assert_echoes(source.connect(target.ip, 8080))

    def probed_legs():
        listings = [pod.run("ss", "-Htnop").stdout for pod in (pair.client, pair.server)]
        lines = "".join(listings).splitlines()
        return ["keepalive" in line for line in lines if "python" not in line]

    wait_until(lambda: probed_legs() == [True] * 8, "eight legs with keepalives")


@short_and_default(QUICK_KEEPALIVES | QUICK_PINGS, 180)
def test_half_closed_flows_are_freed_only_if_an_end_has_vanished(grid, limit_s):
    n1, n2 = grid.add_nodes(2)
    client, server = n1.add_pod("client"), n2.add_pod("server")
    forgetful, outsider = n1.add_pod("forgetful"), n2.add_outsider("outsider")
    listeners = {pod: pod.listen(8080) for pod in (server, outsider)}
    grid.start()

    def flow(source, target):
        return source.connect(target.ip, 8080), target.own(apps.accept(listeners[target]))

    def half_closed(one, other):
        one.shutdown(socket.SHUT_WR)
        assert other.recv(1) == b""
        return one, other

    idle = [flow(client, target) for target in listeners]
    live = [half_closed(*flow(client, target)) for target in listeners]
    live += [half_closed(*flow(client, target)[::-1]) for target in listeners]
    stalled = half_closed(*flow(client, server))
    written = apps.fill(stalled[1])

    for target in listeners:
        half_closed(*flow(forgetful, target))[0].close()
    forgetful.run("conntrack", "--flush")
    finished, _ = half_closed(*flow(client, outsider)[::-1])
    _, listening = half_closed(*flow(client, outsider))
    unaware, deaf = flow(client, outsider)
    ports = ", ".join(str(end.getpeername()[1]) for end in (finished, listening, deaf))
    links.drop(outsider, f"tcp sport {{ {ports} }}")
    unaware.shutdown(socket.SHUT_WR)  # this FIN is never acknowledged

    n1.daemon.wait_for("connection complete", count=5, timeout=limit_s)
    n2.daemon.wait_for("connection complete")
    assert [len(node.daemon.find("connection complete")) for node in (n1, n2)] == [5, 1]
    for reader, writer in idle + live:
        apps.send_and_finish(writer, b"still here")
        assert apps.read_to_end(reader) == b"still here"
    assert apps.read_exactly(stalled[0], len(written)) == written


@pytest.mark.parametrize("jump", ["+2h", "-2h", "+30d"])
def test_a_jump_of_the_wall_clock_ends_no_flow(grid, istio, ambient, jump):
    plan, variables = faults.prepare(grid)

    def connects():
        try:
            return apps.exchange(ambient.client.connect(ambient.server.ip, 8080), b"x") == b"x"
        except OSError:
            return False

    def has_faked_time(line):
        logged = datetime.datetime.fromisoformat(line["time"]).timestamp()
        return abs(logged - time.time() - plan.wall_clock_offset_s) < 600

    istio.start(HBONED_PING_INTERVAL="100ms", **variables)
    daemon = ambient.node.daemon
    flow = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    plan.wall_clock_offset_s = int(jump[:-1]) * {"h": 3600, "d": 24 * 3600}[jump[-1]]
    if jump == "+30d":  # every certificate has expired, and so has any that the CA gives
        wait_until(lambda: not connects(), "new flows to be refused")
    else:
        assert connects()
    wait_until(lambda: any(map(has_faked_time, daemon.log)), "a line with the faked time")
    apps.assert_echoes(flow)
    plan.wall_clock_offset_s = 0
    wait_until(connects, "new flows to work")
    apps.assert_echoes(flow)


@pytest.mark.parametrize(
    "until_noticed", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["short", "default"]
)
def test_traffic_goes_on_while_istiod_is_black_holed(grid, istio, ambient, until_noticed):
    istio.start()
    daemon, client = ambient.node.daemon, ambient.client
    flow = apps.assert_echoes(client.connect(ambient.server.ip, 8080))
    since = len(daemon.log)
    links.drop(ambient.node, "ip saddr 10.255.0.1")
    service = grid.add_service("late", [ambient.server])
    pushing = apps.in_background(istio.push)
    if until_noticed:
        # The silence before a ping, the wait for its answer, and a dial.
        daemon.wait_for(scope="xds", level="warn", since=since, timeout=30 + 10 + 5 + PATIENCE_S)
    apps.assert_echoes(flow)
    apps.assert_echoes(client.connect(ambient.server.ipv6, 8080))
    assert endpoints.fetch(ambient.node, endpoints.READINESS, "/healthz/ready").status == 200
    assert not endpoints.config_dump(ambient.node)["services"]
    links.mend(ambient.node)
    wait_until(lambda: endpoints.config_dump(ambient.node)["services"], "the missed service")
    pushing.exception(PATIENCE_S * 2)
    apps.assert_echoes(client.connect(service.ip, 80))
