"""`hboned doctor`: each fault is made for real, and must be found and given a cure."""

import json
import resource

import pytest
from testbed.command import hboned
from testbed.daemon import BINARY
from testbed.istio import readiness
from testbed.pki import DAY_S, Authority
from testbed.waiting import wait_until

CHECKS = {
    "capabilities",
    "confinement",
    "kernel",
    "library",
    "limits",
    "sockets",
    "certificates",
    "clock",
    "capture",
}
# As Istio's chart leaves it: three capabilities, and no program to be found.
AS_IN_THE_CHART = ("/usr/bin/setpriv", "--bounding-set", "-all,+net_admin,+sys_admin,+net_raw")


def doctor(node, *options, wrapper=AS_IN_THE_CHART):
    result = node.run(*wrapper, BINARY, "doctor", "--json", *options, check=False, env={"PATH": ""})
    findings = json.loads(result.stdout)
    failed = found(findings, "FAIL")
    assert result.stderr == (f"hboned: failed checks: {len(failed)}\n" if failed else "")
    assert result.returncode == bool(failed)
    assert all(("cure" in finding) == (finding["result"] != "ok") for finding in findings)
    return findings


def found(findings, result, check=None):
    return [f["finding"] for f in findings if f["result"] == result and check in (None, f["check"])]


def assert_fails(findings, *parts):
    failures = found(findings, "FAIL")
    assert len(failures) == len(parts), failures
    for part in parts:
        assert any(part in failure for failure in failures), failures


def saved(grid, config):
    path = grid.folder / "examined.json"
    path.write_text(json.dumps(config))
    return path


def test_a_healthy_node_under_istio_passes_every_check(ambient, istio):
    istio.start()
    wait_until(lambda: len(found(doctor(ambient.node), "ok", "certificates")) == 2)
    findings = doctor(ambient.node)
    assert_fails(findings)
    assert {finding["check"] for finding in findings} == CHECKS
    assert sorted(found(findings, "ok", "capture")) == [
        f"default/{pod}: IPv{family} is captured both ways"
        for pod in ("client", "server")
        for family in (4, 6)
    ]


def test_missing_rules_and_routes_are_found_for_each_pod_and_family(istio, ambient):
    gateway = ambient.node.add_pod("gateway", families=(4,))
    gateway.capture("install", "--no-inbound")
    ambient.client.run("nft", "flush", "chain", "inet", "hboned", "capture_leaving")
    ambient.server.run("ip", "-6", "route", "flush", "table", "100")
    istio.start()
    findings = doctor(ambient.node)
    assert_fails(
        findings,
        "default/client: no rule redirects IPv4 to port 15001",
        "default/client: no rule redirects IPv6 to port 15001",
        "default/server: no routing rule keeps marked IPv6 replies",
    )
    (warning,) = found(findings, "warn", "capture")
    assert "default/gateway: no rule redirects IPv4 to port 15006" in warning
    text = hboned(ambient.node, "doctor").stdout
    assert "FAIL  capture       default/client: no rule" in text
    assert "cure: Under Istio, restart the pod" in text


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_the_rules_of_both_iptables_backends_are_read(istio, ambient, backend):
    pod = ambient.client
    pod.run("nft", "delete", "table", "inet", "hboned")
    istio.start()
    virtual = "-w -t nat -A PREROUTING -i virt0 -p tcp -j REDIRECT --to-ports 15001"
    pod.run(f"ip6tables-{backend}", *virtual.split(), check=False)
    for program, left in [("iptables", ["IPv6"]), ("ip6tables", [])]:
        for chain, port in [("OUTPUT", 15001), ("PREROUTING", 15006)]:
            rule = f"-w -t nat -A {chain} -p tcp -j REDIRECT --to-ports {port}"
            if pod.run(f"{program}-{backend}", *rule.split(), check=False).returncode != 0:
                pytest.skip(f"this kernel cannot serve {program}-{backend}")
        findings = doctor(ambient.node)
        assert_fails(findings, *left)
        assert found(findings, "warn", "capture") == []


def test_certificates_are_judged_by_their_dates(grid):
    (node,) = grid.add_nodes(1)
    for name, starts_s, ends_s in [
        ("old", -DAY_S, -90),
        ("new", 7200, DAY_S),
        ("due", -DAY_S, 900),
    ]:
        pod = node.add_pod(name)
        pod.credential = grid.ca.issue(pod.identity, starts_s=starts_s, ends_s=ends_s)
    before_start = doctor(node, "--config", saved(grid, node.config()), wrapper=())
    grid.start()
    for findings in (before_start, doctor(node)):
        assert_fails(findings, "default/old: expired ", "default/new: not valid for another 1h5")
        (warning,) = found(findings, "warn", "certificates")
        assert warning.startswith("default/due: 1")


def test_a_foreign_certificate_and_an_open_key_are_found_but_stop_no_start(grid):
    (node,) = grid.add_nodes(1)
    foreign, careless = node.add_pod("foreign"), node.add_pod("careless")
    foreign.credential = Authority(grid.folder, "stranger").issue(foreign.identity)
    careless.credential.key_path.chmod(0o644)
    before_start = doctor(node, "--config", saved(grid, node.config()), wrapper=())
    grid.start()
    for findings in (before_start, doctor(node)):
        assert_fails(findings, 'unknown issuer, "/O=stranger"', "everyone may read this private")
    assert len(node.daemon.find("faulty certificate")) == 2


def test_before_a_start_it_finds_what_would_stop_one(grid, ambient):
    node = ambient.node
    assert_fails(doctor(node), "no daemon runs")
    path = saved(grid, node.config())
    assert_fails(doctor(node, "--config", path, wrapper=()))
    ambient.server.listen(15006)
    assert_fails(doctor(node, "--config", path, wrapper=()), "server: port 15006: Address already")
    ambient.client.credential.key_path.unlink()
    assert_fails(doctor(node, "--config", path, wrapper=()), "No such file")
    powerless = doctor(node, wrapper=("/usr/bin/setpriv", "--bounding-set", "-all"))
    assert_fails(powerless, "no daemon runs", "NET_ADMIN", "SYS_ADMIN")


def test_a_hosts_rules_are_held_against_its_file(grid, hosts):
    def examine():
        return doctor(hosts.db, "--config", saved(grid, hosts.config(hosts.db)), wrapper=())

    assert_fails(examine(), "no rule redirects IPv4", "no rule redirects IPv6")
    hosts.capture(hosts.db)
    findings = examine()
    assert_fails(findings)
    assert (len(found(findings, "ok", "capture")), found(findings, "warn", "capture")) == (2, [])
    hosts.place["inboundPorts"].append(9)
    assert_fails(examine(), "the rules are not those of the file")

    hosts.ranges = []
    grid.workloads[1]["workloadIps"] = [hosts.db.ip]
    grid.add_policy("nobody", "Allow", [])
    hosts.db.serve(7, ip="127.0.0.1")
    assert found(examine(), "warn", "capture") == [
        "default/n2: its address fd00:0:2::2 is not listed, so peers reach it in plaintext",
        "default/n2: plaintext passes its policies on the listening ports: 8080",
    ]


def test_it_finds_the_daemons_file_broken_and_its_rules_removed(hosts):
    hosts.start(hosts.db)
    assert_fails(doctor(hosts.db))
    path = hosts.db.daemon.config_path
    path.write_text(path.read_text()[:-1] + ",}")
    findings = doctor(hosts.db)
    assert_fails(findings, f"{path}: line ")
    assert found(findings, "warn", "file") == [f"the daemon has an older version of {path}"]
    hboned(hosts.db, "capture", "remove", "--host")
    hosts.db.daemon.wait_for("capture rules are not in place")
    assert_fails(doctor(hosts.db), ": line ", "the rules were removed", "IPv4", "IPv6")


def test_descriptors_that_run_short_are_found(inbound):
    limit = inbound.daemon.descriptor_count(inbound.daemon.carrier_pid) + 3
    for _ in range(30):
        inbound.tunnel.open(inbound.authority)
    wait_until(lambda: len(inbound.app.peers) == 30)
    resource.prlimit(inbound.daemon.carrier_pid, resource.RLIMIT_NOFILE, (limit + 31,) * 2)
    assert_fails(doctor(inbound.server.node), f"of {limit + 31} descriptors are open")


def test_under_istio_it_names_what_the_daemon_waits_for(grid, ambient, istio):
    istio.istiod.stop()
    istio.launch(ambient.node)
    wait_until(lambda: readiness(ambient.node))
    (failure,) = [f for f in doctor(ambient.node) if f["result"] == "FAIL"]
    assert "XDS_ADDRESS" in failure["cure"]

    ambient.server.listen(15008)
    ambient.client.record = None
    istio.push()
    istio.istiod.start()
    wait_until(lambda: len(found(doctor(ambient.node), "FAIL", "pods")) == 2)
    assert_fails(
        doctor(ambient.node),
        "pending: workload proxy manager",
        "default/server could not be enrolled",
        "default/client has no workload record",
    )
