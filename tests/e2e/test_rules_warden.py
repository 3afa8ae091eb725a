"""The capture rules follow the file, and come back when they are lost."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from testbed import apps, upgrades
from testbed.command import complaint, hboned
from testbed.daemon import BINARY, children
from testbed.hosts import DATABASE, ONLY_NET_ADMIN, SSH, UNLISTED, add_chain
from testbed.waiting import wait_until


def rules(place):
    return place.run("nft", "--stateless", "list", "table", "inet", "hboned", check=False).stdout


def readiness(node):
    return json.loads(hboned(node, "status", "--json").stdout)["readiness"]


def warden_of(daemon):
    (pid,) = children(daemon.pid, "hboned-rules")
    return pid


def widen(hosts):
    """From now on, db's file asks for one more range and one more port."""
    hosts.outsider.serve(UNLISTED)
    apps.assert_echoes(hosts.db.connect(hosts.outsider.ip, UNLISTED)).close()
    apps.assert_echoes(hosts.outsider.connect(hosts.db.ip, UNLISTED)).close()
    hosts.ranges += hosts.outsider.ips
    hosts.place["inboundPorts"].append(UNLISTED)


def assert_widened(hosts):
    apps.assert_turned_away(hosts.db, hosts.outsider.ip, UNLISTED)
    apps.assert_turned_away(hosts.outsider, hosts.db.ip, UNLISTED)


class Nft:
    """An `nft` for the daemon's PATH, which refuses to change rules while `is_broken` exists."""

    def __init__(self, folder):
        self.is_broken = folder / "broken"
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
        refusal = f'[ "$1" = -f -a -e {self.is_broken} ] && echo "out of order" >&2 && exit 1'
        (folder / "nft").write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("nft")} "$@"\n')
        (folder / "nft").chmod(0o755)


def test_a_start_installs_the_rules_and_a_reload_renews_them(hosts):
    daemon = hosts.db.launch(hosts.config(hosts.db), wrapper=ONLY_NET_ADMIN).wait_ready()
    apps.assert_turned_away(hosts.app, hosts.db.ip, DATABASE)
    widen(hosts)
    assert daemon.reload(hosts.config(hosts.db))["message"] == "configuration reloaded"
    assert_widened(hosts)
    assert daemon.find(level="error", scope="config") == []


@pytest.mark.parametrize("release", ["this", "0343946"])
def test_replace_renews_the_rules_and_keeps_the_flows(grid, hosts, release):
    binary = BINARY if release == "this" else os.environ.get("HBONED_RELEASED")
    if not binary:
        pytest.skip("HBONED_RELEASED names no build of the last release")
    upgrades.enable(grid)
    hosts.start(hosts.app)
    old = hosts.db.launch(hosts.config(hosts.db), binary=binary).wait_ready()
    hosts.db.run(binary, "capture", "install", "--config", old.config_path)
    hosts.app.serve(DATABASE)
    flows = [
        apps.assert_echoes(source.connect(target.ip, DATABASE))
        for source, target in [(hosts.app, hosts.db), (hosts.db, hosts.app)]
    ]
    widen(hosts)
    hosts.db.own(upgrades.Replacement(hosts.db, hosts.config(hosts.db)))
    assert_widened(hosts)
    old.wait_exit()
    for flow in flows:
        apps.assert_echoes(flow).close()
    assert_widened(hosts)
    assert readiness(hosts.db) == "ready"


def test_a_successors_rules_stand_while_it_waits_and_go_if_it_dies(grid, hosts):
    upgrades.enable(grid)
    hosts.start(hosts.db)
    before = rules(hosts.db)
    widen(hosts)
    old = upgrades.follow(hosts.db, lambda node, _: node.launch(hosts.config(node)))
    assert rules(hosts.db) != before
    assert old.find("capture rules are not in place") == []
    hosts.db.daemon.kill()
    old.wait_for("capture rules restored")
    assert rules(hosts.db) == before


def test_a_reload_whose_rules_fail_is_refused(grid, hosts):
    nft = Nft(grid.folder)
    daemon = hosts.db.launch(hosts.config(hosts.db), env=nft.env).wait_ready()
    before = rules(hosts.db)
    widen(hosts)
    nft.is_broken.touch()
    outcome = daemon.reload(hosts.config(hosts.db))
    assert outcome["error"] == "capture rules: the host: nft -f - failed: out of order"
    assert (rules(hosts.db), readiness(hosts.db)) == (before, "ready")
    apps.assert_echoes(hosts.outsider.connect(hosts.db.ip, DATABASE))


@pytest.mark.parametrize(
    "damage",
    [
        "flush ruleset",
        "flush chain inet hboned capture_arriving",
        "flush set inet hboned mesh_ipv4",
        "add table inet hboned { flags dormant; }",
    ],
)
def test_damaged_rules_come_back(hosts, damage):
    hosts.start()
    before = rules(hosts.app)
    hosts.app.run("nft", damage)
    hosts.app.daemon.wait_for("capture rules restored")
    assert (rules(hosts.app), readiness(hosts.app)) == (before, "ready")
    apps.assert_echoes(hosts.app.connect(hosts.db.ip, DATABASE))


def test_without_rules_it_is_not_ready_and_plaintext_ends_with_their_return(grid, hosts):
    nft = Nft(grid.folder)
    daemon = hosts.app.launch(hosts.config(hosts.app), env=nft.env).wait_ready()
    nft.is_broken.touch()
    hosts.app.run("nft", "flush ruleset")
    add_chain(hosts.app, "type filter hook input priority 0", "ct state established accept")
    daemon.wait_for("capture rules are not in place")
    assert readiness(hosts.app) == "not ready, pending: capture rules"
    wait_until(lambda: "out of order" in hboned(hosts.app, "status").stdout)
    plaintext = apps.assert_echoes(hosts.app.connect(hosts.db.ip, UNLISTED))
    nft.is_broken.unlink()
    daemon.wait_for("capture rules restored")
    with pytest.raises(ConnectionResetError):
        apps.assert_echoes(plaintext)


def test_the_warden_ends_with_the_daemon_and_is_missed_if_it_ends_first(hosts):
    hosts.start()
    warden = os.pidfd_open(warden_of(hosts.app.daemon))
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.pidfd_send_signal(warden, number)
    assert hosts.app.daemon.reload()["level"] == "info"
    hosts.app.daemon.kill()
    wait_until(lambda: select.select([warden], [], [], 0)[0], "the warden to end")
    os.close(warden)
    apps.assert_turned_away(hosts.app, hosts.db.ip, UNLISTED)

    os.kill(warden_of(hosts.db.daemon), signal.SIGKILL)
    hosts.db.daemon.wait_for("capture rules are not in place")
    assert readiness(hosts.db) == "not ready, pending: capture rules"
    assert "has ended" in hosts.db.daemon.reload()["error"]
    apps.assert_echoes(hosts.outsider.connect(hosts.db.ip, DATABASE))


def test_pods_get_rules_and_keep_those_that_were_made_with_options(grid):
    (node,) = grid.add_nodes(1)
    gateway, plain, later = node.add_pod("gateway"), node.add_pod("plain"), node.add_peer("later")
    gateway.capture("install", "--no-inbound", "--dns", "--virtual-interface", "virt0")
    expected = {gateway: rules(gateway), plain: rules(plain), later: rules(plain)}
    grid.start()
    later.enrolled = True
    grid.reload()
    for count, (pod, text) in enumerate(expected.items(), 1):
        assert rules(pod) == text
        pod.run("nft", "flush ruleset")
        node.daemon.wait_for("capture rules restored", count=count)
        assert rules(pod) == text

    plain.capture("remove")
    node.daemon.wait_for(error=re.compile("the rules were removed"))
    assert (rules(plain), readiness(node)) == ("", "not ready, pending: capture rules")
    plain.enrolled = False
    assert node.daemon.reload(node.config())["level"] == "info"
    assert (rules(plain), readiness(node)) == ("", "ready")

    node.daemon.stop()
    node.settings["packetMark"] = 0x123
    node.launch(node.config()).wait_exit(1)
    assert "its rules are for another packetMark" in node.daemon.output()
    gateway.capture("remove")
    node.start()
    assert "0x00000123" in rules(later)


@pytest.mark.parametrize("command", [["capture", "install"], []], ids=["install", "start"])
def test_with_a_broken_file_the_last_good_rules_come_back(hosts, command):
    pod = hosts.db.add_peer("pod")
    hosts.db.launch(hosts.config(hosts.db)).wait_ready()
    widen(hosts)
    pod.enrolled = True
    assert hosts.db.daemon.reload(hosts.config(hosts.db))["level"] == "info"
    hosts.db.daemon.stop()
    before, path = [rules(hosts.db), rules(pod)], hosts.db.daemon.config_path
    path.write_text(path.read_text()[:-1] + ",}")
    assert "last good" not in complaint(hboned(hosts.db, *command, "--config", path))

    hboned(hosts.db, "capture", "remove", "--host")
    pod.capture("remove")
    said = complaint(hboned(hosts.db, *command, "--config", path))
    assert said.startswith(f"{path}: line ")
    assert said.endswith(". The last good rules are back")
    assert [rules(hosts.db), rules(pod)] == before
    apps.assert_echoes(hosts.outsider.connect(hosts.db.ip, SSH))


def test_with_no_good_rules_saved_a_faulty_mesh_still_captures_its_ranges(grid, hosts):
    hosts.capture(hosts.db)
    os.chown(grid.folder / "host.json.last-good", 1, 1)
    grid.workloads[1]["protocol"] = "hbone"
    said = complaint(hosts.command(hosts.app, "capture", "install", "--config"))
    assert "it belongs to another user. Only meshRanges and inboundPorts are captured" in said
    apps.assert_turned_away(hosts.app, hosts.db.ip, UNLISTED)


def test_the_guard_undoes_a_flush_with_no_daemon_but_not_a_removal(grid, hosts):
    path, state = grid.folder / "guarded.json", grid.folder / "state"
    path.write_text(json.dumps(hosts.config(hosts.app)))
    state.mkdir()
    env = {"STATE_DIRECTORY": str(state)}
    hboned(hosts.app, "capture", "install", "--config", path, env=env)
    assert [file.name for file in state.iterdir()] == ["guarded.json.last-good"]
    before = rules(hosts.app)
    words = ["capture", "guard", "--config", path]
    guard = hosts.app.spawn(BINARY, *words, env=os.environ | env, stderr=subprocess.PIPE)
    for _ in range(2):
        hosts.app.run("nft", "flush ruleset")
        assert b"are back" in guard.stderr.readline()
        assert rules(hosts.app) == before
    hboned(hosts.app, "capture", "remove", "--host")
    wait_until(lambda: "poll" in Path(f"/proc/{guard.pid}/wchan").read_text(), "the guard to rest")
    assert rules(hosts.app) == ""
