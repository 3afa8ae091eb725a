"""What a file makes a host capture, judged by what crosses the wire and who gets in."""

import pytest
from testbed import apps
from testbed.command import complaint
from testbed.hosts import DATABASE, EXEMPT, SSH, UNLISTED, add_chain, both_families, wire_traffic

SECRET = b"the password is swordfish"
APP = {"principals": [{"Exact": "cluster.local/ns/default/sa/n1"}]}
PLAINTEXT = {"notPrincipals": [{"Presence": []}]}


def is_secret(grid, connect):
    return SECRET not in wire_traffic(grid, lambda: apps.assert_echoes(connect(), SECRET).close())


def open_ports(hosts):
    """Those of db on which an outsider is answered."""

    def answers(port):
        try:
            with hosts.outsider.connect(hosts.db.ip, port) as connection:
                connection.sendall(b"x")
                return connection.recv(1) == b"x"
        except ConnectionError:
            return False

    return set(filter(answers, hosts.servers))


def test_a_workload_is_tunnelled_unless_it_says_tcp(grid, pair):
    for protocol, secret in [({}, True), ({"protocol": "TCP"}, False)]:
        pair.server.record.pop("protocol", None)
        pair.server.record |= protocol
        grid.reload()
        assert is_secret(grid, lambda: pair.client.connect(pair.server.ip, 8080)) == secret


@pytest.mark.parametrize("ranges", [[], ["10.0.0.0/22"], ["0.0.0.0/0", "::/0"]], ids=str)
def test_workloads_and_services_are_tunnelled_whatever_the_ranges(grid, hosts, ranges):
    hosts.ranges = ranges
    service = grid.add_service("db", ports={"80": UNLISTED})
    grid.workloads[1]["services"] = {service.key: {"80": UNLISTED}}
    hosts.start()
    for ips, port in [(hosts.db.ips, UNLISTED), (service.ips, 80)]:
        for ip in ips:
            assert is_secret(grid, lambda ip=ip, port=port: hosts.app.connect(ip, port))
    assert not is_secret(grid, lambda: hosts.app.connect(hosts.db.ip, SSH))


def test_a_workload_that_says_tcp_needs_no_daemon(grid, hosts):
    hosts.ranges = []
    grid.workloads[1]["protocol"] = "TCP"
    hosts.capture(hosts.app)
    apps.assert_echoes(hosts.app.connect(hosts.db.ip, UNLISTED))


@pytest.mark.parametrize("port", [EXEMPT, 15008])
def test_a_client_does_not_escape_by_its_own_port(hosts, port):
    hosts.capture(hosts.app)
    with hosts.app.socket() as client, pytest.raises(ConnectionRefusedError):
        client.bind((hosts.app.ip, port))
        client.connect((hosts.db.ip, UNLISTED))


def test_a_file_that_would_reach_a_tunnelled_workload_in_plaintext_is_refused(grid, hosts):
    db = grid.workloads[1]
    twin = {"uid": "twin", "namespace": "default", "workloadIps": db["workloadIps"]}
    for records, cause in [
        ([db | {"networkMode": "HostNetwork"}], "workloads[1].networkMode: the addresses of a"),
        ([db | {"network": "prod"}], 'would reach Kubernetes//Pod/default/n2 on "prod" in plain'),
        ([db | {"protocol": "TCP"}, twin], "has 10.0.2.2 too, with the other protocol"),
    ]:
        grid.workloads[1:] = records
        assert cause in complaint(hosts.command(hosts.app, "check"))


@pytest.mark.parametrize(
    ("listed", "action", "match", "options", "closed"),
    [
        ([], "Allow", APP | {"destinationPorts": [UNLISTED]}, {}, {UNLISTED}),
        (None, "Deny", PLAINTEXT | {"destinationPorts": [DATABASE]}, {}, {DATABASE}),
        ([], "Deny", {"notDestinationPorts": [DATABASE]}, {"scope": "Global"}, {UNLISTED}),
        (None, "Allow", APP, {}, {DATABASE, UNLISTED}),
        (None, "Allow", None, {}, {DATABASE, UNLISTED}),
        ([DATABASE], "Allow", APP, {}, {DATABASE}),
        (None, "Allow", APP, {"dryRun": True}, set()),
    ],
)
def test_the_ports_that_a_policy_speaks_of_are_captured(
    grid, hosts, listed, action, match, options, closed
):
    hosts.place["inboundPorts"] = listed
    grid.add_policy("policy", action, [[[match]]] if match else [], **options)
    hosts.start()
    assert open_ports(hosts) == set(hosts.servers) - closed
    if action == "Allow" and match:
        apps.assert_echoes(hosts.app.connect(hosts.db.ip, UNLISTED))
    hosts.outsider.serve(UNLISTED)
    apps.assert_echoes(hosts.db.connect(hosts.outsider.ip, UNLISTED))


def test_only_the_hosts_own_policies_count_and_its_endpoints_stay_out(grid, hosts):
    del hosts.place["inboundPorts"]
    grid.add_policy("app", "Allow", [[[APP]]], scope="WorkloadSelector")
    grid.workloads[0]["authorizationPolicies"] = ["default/app"]
    grid.settings["readinessAddress"] = "[::]:15021"
    hosts.start()
    assert open_ports(hosts) == set(hosts.servers)
    probe = hosts.outsider.connect(hosts.app.ip, 15021)
    probe.sendall(b"GET /healthz/ready HTTP/1.0\r\n\r\n")
    assert b" 200 " in apps.read_to_end(probe)


@pytest.mark.parametrize("port", [SSH, EXEMPT])
def test_a_policy_cannot_restrict_a_port_that_is_never_captured(grid, hosts, port):
    for action, match, is_true in [
        ("Allow", APP | {"destinationPorts": [port]}, False),
        ("Allow", {"notDestinationPorts": [port]}, False),
        ("Deny", {"destinationPorts": [port]}, False),
        ("Allow", {"destinationPorts": [port]}, True),
        ("Deny", PLAINTEXT | {"notDestinationPorts": [port]}, True),
    ]:
        grid.policies.clear()
        grid.add_policy("ssh", action, [[[match]]])
        result = hosts.command(hosts.db, "check")
        if is_true:
            assert result.returncode == 0, result
        else:
            assert f"default/ssh restricts port {port}, which is never" in complaint(result)


def publish(host, container, port):
    """Translates as Docker does for `--publish PORT:80`."""
    for hook in ("prerouting", "output"):
        rules = [
            f"fib daddr type local tcp dport {port} dnat {kind} to {address}:80"
            for kind, address in [("ip", container.ipv4), ("ip6", f"[{container.ipv6}]")]
        ]
        add_chain(host, f"type nat hook {hook} priority -100", *rules, name=hook)


@both_families
@pytest.mark.parametrize("docker_first", [True, False])
def test_a_published_port_is_judged_and_then_reaches_its_container(
    grid, hosts, family, docker_first
):
    container, db = hosts.db.add_outsider("container"), hosts.db.ips[family]
    server = container.serve(80)
    policy = grid.add_policy("app", "Allow", [[[APP]]])
    steps = [lambda: publish(hosts.db, container, DATABASE), hosts.start]
    for step in steps if docker_first else reversed(steps):
        step()
    apps.assert_turned_away(hosts.outsider, db, DATABASE)
    apps.assert_echoes(hosts.app.connect(db, DATABASE))
    policy["rules"] = [[[{"sourceIps": hosts.outsider.ips}]]]
    assert hosts.db.daemon.reload(hosts.config(hosts.db))["level"] == "info"
    apps.assert_echoes(hosts.outsider.connect(db, DATABASE))
    assert server.peers == [hosts.app.ips[family], hosts.outsider.ips[family]]


def test_no_other_table_leads_past_the_capture_of_a_port(hosts):
    hosts.capture(hosts.db)
    add_chain(hosts.db, "type nat hook prerouting priority -100", "tcp dport 81 redirect to :5432")
    apps.assert_turned_away(hosts.outsider, hosts.db.ip, 81)
    add_chain(hosts.db, "type filter hook prerouting priority -300", "notrack", name="raw")
    with hosts.outsider.socket() as client:
        client.settimeout(0.3)
        assert client.connect_ex((hosts.db.ip, DATABASE)) != 0
    assert hosts.servers[DATABASE].peers == []


@both_families
@pytest.mark.parametrize("side", ["app", "db"])
def test_plaintext_that_a_firewall_already_tracks_ends_with_the_rules(hosts, family, side):
    node, db = getattr(hosts, side), hosts.db.ips[family]
    add_chain(node, "type filter hook input priority 0", "ct state established accept")
    older, ssh = (apps.assert_echoes(hosts.app.connect(db, port)) for port in (DATABASE, SSH))
    hosts.capture(node)
    with pytest.raises(ConnectionResetError):
        apps.assert_echoes(older)
    apps.assert_echoes(ssh)
