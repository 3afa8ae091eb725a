"""Hosts with a VPN, and behind a cloud's NAT."""

import pytest
from testbed import apps, hbone
from testbed.hosts import DATABASE, add_chain, both_families, state
from testbed.pki import spiffe
from testbed.waiting import wait_until

PUBLIC = ["203.0.113.2", "2001:db8::2"]


def bring_vpn_up(host, *rules):
    for flag, gateway in [("-4", f"10.0.{host.number}.1"), ("-6", f"fd00:0:{host.number}::1")]:
        host.run("ip", flag, "route", "add", "default", "via", gateway, "dev", "eth0", "table", 52)
        for rule in rules:
            host.run("ip", flag, "rule", "add", *rule.split())


@both_families
@pytest.mark.parametrize("vpn_first", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        ["priority 5270 lookup 52"],
        ["not fwmark 51820 lookup 52", "lookup main suppress_prefixlength 0"],
    ],
    ids=["as Tailscale", "as wg-quick"],
)
def test_a_vpns_routing_rule_takes_no_reply_away(hosts, family, vpn_first, rules):
    steps = [lambda: bring_vpn_up(hosts.db, *rules), hosts.start]
    for step in steps if vpn_first else reversed(steps):
        step()

    def listed():
        return hosts.db.run("ip", ["-4", "-6"][family], "rule").stdout.splitlines()

    wait_until(
        lambda: ["15008" in line for line in listed()[1:]].index(True) == 0, "our rule to lead"
    )
    apps.assert_echoes(hosts.app.connect(hosts.db.ips[family], DATABASE))
    assert hosts.servers[DATABASE].peers == [hosts.app.ips[family]]
    hosts.db.daemon.stop()
    hosts.capture(hosts.db, "remove")
    assert "15008" not in "".join(state(hosts.db))


def put_behind_nat(grid, host):
    """The host does not have its public addresses: the network translates them, one to one."""
    pairs = list(zip(["ip", "ip6"], PUBLIC, host.ips))
    arriving = [f"{kind} daddr {public} dnat {kind} to {own}" for kind, public, own in pairs]
    leaving = [f"{kind} saddr {own} snat {kind} to {public}" for kind, public, own in pairs]
    add_chain(grid.hub, "type nat hook prerouting priority -100", *arriving, name="arriving")
    add_chain(grid.hub, "type nat hook postrouting priority 100", *leaving, name="leaving")
    return next(record for record in grid.workloads if record["name"] == host.name)


@both_families
@pytest.mark.parametrize("lists_private", [False, True])
def test_a_host_behind_a_one_to_one_nat(grid, hosts, family, lists_private):
    record = put_behind_nat(grid, hosts.db)
    record["workloadIps"] = PUBLIC + (hosts.db.ips if lists_private else [])
    back = hosts.app.serve(DATABASE)
    hosts.start()
    flow = apps.assert_echoes(hosts.app.connect(PUBLIC[family], DATABASE))
    apps.assert_echoes(hosts.db.connect(hosts.app.ips[family], DATABASE))
    assert hosts.servers[DATABASE].peers == [hosts.app.ips[family]]
    assert back.peers == [PUBLIC[family]]

    # Asking for one address is no way past a policy on the other.
    denied = hosts.db.ips if lists_private else PUBLIC
    grid.add_policy("no", "Deny", [[[{"destinationIps": denied, "destinationPorts": [DATABASE]}]]])
    assert hosts.db.daemon.reload(hosts.config(hosts.db))["level"] == "info"
    apps.assert_reset(flow)
    apps.assert_turned_away(hosts.app, PUBLIC[family], DATABASE)


def test_a_host_answers_for_no_address_but_its_own(grid, hosts):
    hosts.start(hosts.db)
    credential = grid.ca.issue(spiffe(hosts.app.name, "default"))
    tunnel = hbone.dial(hosts.app, hosts.db, context=grid.ca.tls_context(credential))
    assert tunnel.connect(f"{PUBLIC[0]}:{DATABASE}").status == 400
