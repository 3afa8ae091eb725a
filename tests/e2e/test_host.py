"""Workloads whose place is the host."""

import socket

import pytest
from testbed import apps
from testbed.command import complaint, hboned
from testbed.hosts import (
    DATABASE,
    EXEMPT,
    ONLY_NET_ADMIN,
    SSH,
    UNLISTED,
    add_chain,
    both_families,
    state,
)
from testbed.pki import spiffe


@both_families
def test_hosts_talk_through_a_tunnel_and_the_server_sees_the_client(grid, hosts, family):
    tunnels = ["tcp dport 15008 accept", "tcp sport 15008 accept"]
    add_chain(grid.hub, "type filter hook forward priority 0", *tunnels, "meta l4proto tcp counter")
    hosts.start()
    for port in (DATABASE, UNLISTED):
        apps.assert_echoes(hosts.app.connect(hosts.db.ips[family], port)).close()
        assert hosts.servers[port].peers == [hosts.app.ips[family]]
    hosts.db.daemon.wait_for(fields={"src.identity": spiffe("n1", "default")}, scope="access")
    assert "counter packets 0 " in grid.hub.run("nft", "list", "ruleset").stdout


@both_families
def test_ssh_and_what_is_not_listed_need_no_daemon_and_the_rest_fails_closed(hosts, family):
    hosts.outsider.serve(DATABASE)
    for node in hosts.members:
        hosts.capture(node)
    db = hosts.db.ips[family]
    for source, ip, port in [
        (hosts.app, db, SSH),
        (hosts.app, db, EXEMPT),
        (hosts.app, hosts.outsider.ips[family], DATABASE),
        (hosts.outsider, db, UNLISTED),
        (hosts.db, db, DATABASE),
    ]:
        apps.assert_echoes(source.connect(ip, port))
    apps.assert_turned_away(hosts.app, db, UNLISTED)
    apps.assert_turned_away(hosts.outsider, db, DATABASE)


@pytest.mark.parametrize("port", [SSH, EXEMPT])
def test_a_session_that_is_older_than_the_rules_goes_on_when_its_server_speaks(hosts, port):
    listener = hosts.app.listen(port)
    client = hosts.db.connect(hosts.app.ip, port)
    server = apps.accept(listener)
    hosts.start()
    server.sendall(b"prompt")
    assert apps.read_exactly(client, 6) == b"prompt"


@both_families
def test_an_unknown_address_in_a_mesh_range_is_refused(grid, hosts, family):
    hosts.ranges += hosts.outsider.ips
    server = hosts.outsider.serve(UNLISTED)
    hosts.start(hosts.app)
    apps.assert_turned_away(hosts.app, hosts.outsider.ips[family], UNLISTED)
    assert "is no known workload" in hosts.app.daemon.wait_for(scope="access")["error"]
    assert server.peers == []


@both_families
def test_plaintext_is_refused_from_a_mesh_range_and_else_left_to_policy(grid, hosts, family):
    db = hosts.db.ips[family]
    hosts.start(hosts.db)
    apps.assert_turned_away(hosts.app, db, DATABASE)
    assert "plaintext from the mesh range" in hosts.db.daemon.wait_for(scope="access")["error"]
    apps.assert_echoes(hosts.outsider.connect(db, DATABASE))
    assert hosts.servers[DATABASE].peers == [hosts.outsider.ips[family]]

    grid.add_policy("members", "Allow", [[[{"principals": [{"Presence": []}]}]]])
    assert hosts.db.daemon.reload(hosts.config(hosts.db))["level"] == "info"
    apps.assert_turned_away(hosts.outsider, db, DATABASE)


def test_packets_that_conntrack_passes_over_do_not_leave(hosts):
    hosts.capture(hosts.app)
    add_chain(hosts.app, "type filter hook output priority -300", "notrack")
    with hosts.app.socket() as client:
        client.settimeout(0.3)
        assert client.connect_ex((hosts.db.ip, UNLISTED)) != 0
    apps.assert_echoes(hosts.app.connect(hosts.db.ip, SSH))
    assert hosts.servers[UNLISTED].peers == []


@pytest.mark.parametrize("port", [15001, 15006])
def test_the_capture_listeners_cannot_be_dialled(hosts, port):
    hosts.start(hosts.db)
    with pytest.raises(ConnectionRefusedError):
        hosts.outsider.connect(hosts.db.ip, port)


def test_forwarded_traffic_is_not_taken(hosts):
    behind = hosts.db.add_outsider("behind")
    behind.serve(DATABASE)
    hosts.capture(hosts.db)
    apps.assert_echoes(hosts.outsider.connect(behind.ip, DATABASE))


def test_a_pod_beside_the_host_needs_sys_admin_and_then_works(hosts):
    pod = hosts.app.add_peer("pod")
    pod.enrolled = True
    hosts.start(hosts.db)
    hosts.capture(hosts.app)
    config = hosts.config(hosts.app)
    config["localWorkloads"][0]["networkNamespace"] = f"/proc/self/fd/{pod.fd}"
    refused = hosts.app.launch(config, wrapper=ONLY_NET_ADMIN, pass_fds=[pod.fd])
    refused.wait_exit(1)
    assert "grant the SYS_ADMIN capability" in refused.output()
    hosts.app.launch(hosts.config(hosts.app)).wait_ready()
    for source in (pod, hosts.app):
        apps.assert_echoes(source.connect(hosts.db.ip, DATABASE)).close()
    hosts.db.daemon.wait_for(fields={"src.identity": pod.identity}, scope="access")


def test_install_and_remove_repeat_and_leave_the_routing_of_others(hosts):
    node = hosts.app
    node.ip_batch(
        ["route add default dev eth0 table 100", "rule add priority 9 to 10.9.9.9 table 100"]
    )
    bare = state(node)
    hosts.capture(node)
    captured = state(node)
    assert "default dev eth0 table 100" in captured[3]
    hosts.capture(node)
    assert state(node) == captured != bare
    hosts.capture(node, "remove")
    assert state(node) == bare

    node.run("nft", "-f", "-", input=hosts.capture(node, "print"))
    assert state(node)[0] == captured[0]
    hosts.capture(node)
    for _ in range(2):
        assert hboned(node, "capture", "remove", "--host").returncode == 0
        assert state(node) == bare


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"host": {"inboundPorts": [22]}}, "inboundPorts[0]: 22 is never captured"),
        ({"host": {"inboundPorts": [9], "exemptPorts": [9]}}, "9 is never captured"),
        ({"host": {"inboundPorts": [15008]}}, "one of the proxy's own ports"),
        ({"host": {"inboundPorts": [None]}}, "inboundPorts[0]"),
        ({"host": {"inboundPorts": list(range(100, 357))}}, "more than the limit of 256"),
        ({"host": {"inboundPort": [80]}}, 'did you mean "inboundPorts"'),
        ({"host": True}, "localWorkloads[1].host: "),
        ({"host": None}, 'needs either "networkNamespace" or "host"'),
        ({"networkNamespace": "/run/netns/a"}, 'needs either "networkNamespace" or "host"'),
        ({}, "localWorkloads[0] is the host too"),
    ],
)
def test_a_wrong_host_entry_is_named_and_installs_nothing(hosts, change, cause):
    config = hosts.config(hosts.app)
    config["localWorkloads"].append(config["localWorkloads"][0] | {"name": "second"} | change)
    result = hosts.command(hosts.app, "capture", "install", "--config", config=config)
    assert cause in complaint(result)
    assert state(hosts.app)[0] == ""


@pytest.mark.parametrize("abstract", [False, True])
def test_the_service_manager_hears_of_each_stage(grid, abstract):
    (node,) = grid.add_nodes(1)
    manager = node.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    name = "@manager" if abstract else str(grid.folder / "notify")
    manager.bind(name.replace("@", "\0"))
    daemon = node.launch(node.config(), env={"NOTIFY_SOCKET": name})

    def heard():
        return next(
            text for text in iter(lambda: manager.recv(256), b"") if b"WATCHDOG" not in text
        )

    assert b"READY=1" in heard()
    daemon.reload()
    assert [heard(), heard()] == [b"RELOADING=1", b"READY=1"]
    daemon.stop()
    assert heard() == b"STOPPING=1"
