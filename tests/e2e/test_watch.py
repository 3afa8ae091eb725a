"""`hboned watch` on a running daemon."""

import json
import os
import re
import signal

import pytest
from testbed import apps, hbone
from testbed.command import complaint, hboned
from testbed.tools import Watch, authorization, rule
from testbed.waiting import wait_until


@pytest.fixture
def shop(grid, ambient):
    """Running: only `client` may call `server`, which `guest` and `outsider` would like to."""
    ambient.guest = ambient.node.add_pod("guest", namespace="other")
    ambient.outsider = ambient.node.add_outsider("outsider")
    grid.policies += [authorization("clients", [rule(8080, serviceAccounts=["client"])], "server")]
    grid.start()
    return ambient


def test_a_flow_is_shown_as_it_opens_and_closes(shop):
    watch = Watch(shop.node, "--json")
    with apps.assert_echoes(shop.client.connect(shop.server.ip, 8080), b"12345"):
        opened = watch.wait_for("open", direction="inbound")
    assert {
        "src.workload": "client",
        "src.identity": shop.client.identity,
        "dst.workload": "server",
        "dst.identity": shop.server.identity,
        "dst.hbone_addr": f"{shop.server.ip}:8080",
        "security": "mutual_tls",
        "verdict": "allowed",
        "policy": "default/clients",
    }.items() <= opened.items()
    for direction in ("inbound", "outbound"):
        watch.wait_for("close", direction=direction, bytes_sent=5, bytes_recv=5)


@pytest.mark.settings(logLevel="info")
def test_the_policy_is_named_also_when_the_verdict_is_remembered(shop):
    watch = Watch(shop.node, "--json")
    for _ in range(2):
        with apps.assert_echoes(shop.client.connect(shop.server.ip, 8080)):
            pass
    wait_until(lambda: len(watch.lines) == 8, "all events")
    inbound = [each for each in map(json.loads, watch.lines) if each["direction"] == "inbound"]
    assert [each["policy"] for each in inbound] == 4 * ["default/clients"]


def test_a_denial_names_its_cause(grid, shop):
    watch = Watch(shop.node, "--json")
    apps.assert_turned_away(shop.outsider, shop.server.ip, 8080)
    denied = watch.wait_for("deny", security="plaintext", verdict="denied")
    assert "none allowed" in denied["error"] and "src.identity" not in denied

    live = apps.assert_echoes(shop.client.connect(shop.server.ip, 8080))
    grid.policies += [authorization("stop", [{}], "server", action="DENY")]
    grid.reload()
    apps.assert_ended(live)
    assert watch.wait_for("deny", policy="default/stop")["bytes_sent"] > 0


@pytest.mark.settings(workers=2, logLevel="info")
def test_flows_that_are_open_already_come_first(grid, ambient, many_descriptors):
    """So many that they take several slices, while a second watch waits for its turn."""
    listener, count = ambient.server.listen(9090), 1500
    grid.start()
    for _ in range(count):
        connection = ambient.client.connect(ambient.server.ip, 9090)
        ambient.server.own(apps.accept(listener)).sendall(b"!")
        assert connection.recv(1) == b"!"
    for watch in [Watch(ambient.node, "--json", "--count", 2 * count) for _ in range(2)]:
        events = [json.loads(line) for line in watch.finish()]
        assert {each["event"] for each in events} == {"live"}
        assert (
            len({each["src.addr"] for each in events if each["direction"] == "outbound"}) == count
        )


def test_filters_and_the_text_form(shop):
    to_server = re.escape(f"default/server:8080 ({shop.server.identity})")
    cases = {
        (
            "--denied",
            "--from",
            "other/guest",
        ): rf"deny  in  other/guest \(\S+\) -> {to_server} mTLS DENIED: ",
        ("--plaintext",): rf"deny  in  {shop.outsider.ip} -> default/server:8080 PLAINTEXT DENIED",
        ("--from", f"{shop.outsider.ip}/32"): rf"deny  in  {shop.outsider.ip} ",
        ("--namespace", "other"): "deny  in  other/guest ",
        (
            "--pod",
            "client",
            "--to",
            "server",
        ): f"open  in  .*{to_server} mTLS allowed by default/clients$",
        ("--from", shop.client.identity, "--port", 9): "deny  in  default/client .*server:9 ",
    }
    watches = {options: Watch(shop.node, *options, "--count", 1) for options in cases}
    apps.assert_echoes(shop.client.connect(shop.server.ip, 8080))
    for source, port in [(shop.client, 9), (shop.guest, 8080), (shop.outsider, 8080)]:
        apps.assert_turned_away(source, shop.server.ip, port)
    for options, pattern in cases.items():
        (line,) = watches[options].finish()
        assert re.match(r"\d\d:\d\d:\d\d\.\d{3} " + pattern, line), options


@pytest.mark.settings(logLevel="warn,app=info,access=off")
def test_a_stalled_watcher_loses_events_and_is_told_how_many(inbound):
    node = inbound.server.node
    stalled, other = Watch(node, "--json"), Watch(node, "--json")
    stalled.process.send_signal(signal.SIGSTOP)
    # Each refusal is one event, and the peer's long name makes few of them fill the buffers.
    count, authority = 4000, f"{'x' * 240}.example:80"
    for _ in range(count):
        assert inbound.tunnel.connect(authority).status == 503
    apps.assert_echoes(inbound.tunnel.connect(inbound.authority))
    stalled.process.send_signal(signal.SIGCONT)

    def accounted(watch):
        return sum(json.loads(line).get("count", 1) for line in watch.lines) == count + 1

    assert 0 < stalled.wait_for("lost")["count"] < count
    wait_until(lambda: accounted(stalled) and accounted(other), "each event to be shown or counted")


def test_a_peer_s_words_cannot_steer_the_terminal(grid):
    (node,) = grid.add_nodes(1)
    server, stranger = node.add_pod("server"), node.add_outsider("stranger")
    server.serve(8080)
    grid.start()
    watch = Watch(node, "--count", 1)
    baggage = 'k8s.namespace.name=a,k8s.pod.name=\u009b2J"\u2028x'
    hbone.dial(stranger, server).connect(f"{server.ip}:8080", headers=[("baggage", baggage)])
    (line,) = watch.finish()
    assert ' a/?2J"?x ' in line and line.isascii()


def test_watchers_are_limited_and_their_places_come_back(shop):
    before = shop.node.daemon.descriptor_count()
    watches = [Watch(shop.node) for _ in range(8)]
    assert "the limit is 8" in complaint(hboned(shop.node, "watch"))
    for watch in watches:
        watch.process.kill()
    wait_until(lambda: shop.node.daemon.descriptor_count() == before, "the watchers to go")
    assert hboned(shop.node, "watch", "--for", "1s").returncode == 0


def test_it_follows_an_upgrade_and_says_when_the_daemon_stops(grid, ambient):
    grid.start(handoverSocket=str(grid.folder / "handover"))
    old = ambient.node.daemon
    watch = Watch(ambient.node, "--json")
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    ambient.node.start()
    old.stop()
    watch.wait_for("live", direction="inbound")
    assert "the daemon was replaced" in watch.stderr
    ambient.node.daemon.stop()
    assert watch.process.wait(10) == 1
    assert watch.stderr.endswith("hboned: the daemon has stopped\n")


def test_it_ends_when_its_reader_does(shop):
    reading, writing = os.pipe()
    watch = Watch(shop.node, stdout=writing)
    for end in (reading, writing):
        os.close(end)
    apps.assert_echoes(shop.client.connect(shop.server.ip, 8080))
    assert watch.process.wait(10) == -signal.SIGPIPE


def test_wrong_options_are_refused(grid):
    assert "--for takes a duration" in complaint(hboned(grid.hub, "watch", "--for", "soon"))
    assert complaint(hboned(grid.hub, "watch", "cart")).startswith("usage:")
    assert "no daemon runs" in complaint(hboned(grid.hub, "watch"))
