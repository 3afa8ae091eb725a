"""Policies on new and on live connections."""

import re
from types import SimpleNamespace

import pytest
from testbed import apps

FROM_SHOP = {"namespaces": [{"Exact": "shop"}]}
WITHOUT_IDENTITY = {"notPrincipals": [{"Presence": []}]}
EVERYONE = {"cart", "audit", "outsider"}


@pytest.fixture
def site(grid):
    """A `server`, and three clients: shop/cart, ops/audit and a plaintext outsider."""
    n1, n2 = grid.add_nodes(2)
    server = n2.add_pod("server")
    clients = {
        "cart": n1.add_pod("cart", namespace="shop"),
        "audit": n1.add_pod("audit", namespace="ops"),
        "outsider": n1.add_outsider("outsider"),
    }
    app = server.serve(8080)
    grid.start(logLevel="debug,authz=info")  # as in production, where verdicts are cached
    return SimpleNamespace(server=server, clients=clients, app=app, daemon=n2.daemon)


def admitted(site):
    names = set()
    for name, client in site.clients.items():
        try:
            with client.connect(site.server.ip, 8080) as connection:
                apps.assert_echoes(connection)
            names.add(name)
        except (ConnectionError, EOFError):
            pass
    return names


def open_flows(site):
    return {
        name: apps.assert_echoes(client.connect(site.server.ip, 8080))
        for name, client in site.clients.items()
    }


def assert_survivors(site, flows, names):
    for name, flow in flows.items():
        if name not in names:
            apps.assert_reset(flow)
    for name in names:
        apps.assert_echoes(flows[name])
    assert admitted(site) == names


def test_every_match_field_sees_the_real_connection(grid, site):
    cart_ip = site.clients["cart"].ip
    account = {"namespace": "ops", "serviceAccount": "audit"}
    for field, values, matching in [
        ("namespaces", [{"Exact": "shop"}], {"cart"}),
        ("principals", [{"Exact": "cluster.local/ns/shop/sa/cart"}], {"cart"}),
        ("principals", [{"Prefix": "cluster.local/ns/o"}, {"Suffix": "art"}], {"cart", "audit"}),
        ("serviceAccounts", [account], {"audit"}),
        ("sourceIps", [f"{cart_ip}/32"], {"cart"}),
        ("destinationIps", [f"{site.server.ip}/32"], EVERYONE),
        ("destinationPorts", [8080], EVERYONE),
    ]:
        twin = f"not{field[0].upper()}{field[1:]}"
        for key, expected in [(field, matching), (twin, EVERYONE - matching)]:
            grid.policies.clear()
            grid.add_policy("only", "Allow", [[[{key: values}]]])
            grid.reload()
            assert admitted(site) == expected, key


def test_how_policies_combine(grid, site):
    def policy(action, rules, **more):
        return {"action": action, "rules": rules, **more}

    for policies, expected in [
        ([policy("Allow", [])], set()),
        ([policy("Allow", [[]])], EVERYONE),
        ([policy("Allow", [[]]), policy("Deny", [[[FROM_SHOP]]])], {"audit", "outsider"}),
        ([policy("Allow", [], dryRun=True), policy("Deny", [[]], dryRun=True)], EVERYONE),
        ([policy("Deny", [[[WITHOUT_IDENTITY]]])], {"cart", "audit"}),
        ([policy("Deny", [[]], namespace="shop")], EVERYONE),
        ([policy("Deny", [[]], namespace="istio-system", scope="Global")], set()),
    ]:
        grid.policies.clear()
        for number, each in enumerate(policies):
            grid.add_policy(f"p{number}", **each)
        grid.reload()
        dialled = len(site.app.peers)
        assert admitted(site) == expected, policies
        assert len(site.app.peers) == dialled + len(expected)


def test_a_new_policy_closes_the_flows_that_it_denies_and_says_why(grid, site):
    flows = open_flows(site)
    grid.add_policy("no-shop", "Deny", [[[FROM_SHOP]]])
    grid.reload()
    assert_survivors(site, flows, {"audit", "outsider"})
    identity = {"src.identity": site.clients["cart"].identity}
    site.daemon.wait_for(None, identity, count=2, scope="access", error=re.compile("no-shop"))

    del flows["cart"]
    grid.add_policy("strict", "Deny", [[[WITHOUT_IDENTITY]]])
    grid.reload()
    assert_survivors(site, flows, {"audit"})


@pytest.mark.settings(workers=1)
def test_a_denial_spares_other_flows_of_the_same_tunnel(grid, site):
    site.server.serve(8081)
    cart = site.clients["cart"]
    spared, denied = (apps.assert_echoes(cart.connect(site.server.ip, p)) for p in (8080, 8081))
    grid.add_policy("port", "Deny", [[[{"destinationPorts": [8081]}]]])
    grid.reload()
    apps.assert_reset(denied)
    apps.assert_echoes(spared)
    assert len(site.daemon.find("tunnel established")) == 1


def test_removing_the_policy_that_allowed_a_flow_closes_it(grid, site):
    grid.add_policy("shop", "Allow", [[[FROM_SHOP]]])
    grid.add_policy("all", "Allow", [[]])
    grid.reload()
    flows = open_flows(site)
    grid.policies.pop()
    grid.reload()
    assert_survivors(site, flows, {"cart"})


def test_attaching_a_policy_to_the_workload_closes_the_flows_that_it_denies(grid, site):
    grid.add_policy("no-shop", "Deny", [[[FROM_SHOP]]], scope="WorkloadSelector")
    site.clients["audit"].record["authorizationPolicies"] = ["default/no-shop"]
    grid.reload()
    flows = open_flows(site)
    site.server.record["authorizationPolicies"] = ["default/no-shop"]
    grid.reload()
    assert_survivors(site, flows, {"audit", "outsider"})


@pytest.mark.settings(logLevel="debug,authz=info", workers=1)  # so that verdicts are cached
def test_a_new_mesh_range_ends_the_plaintext_that_it_covers(grid, ambient):
    node, server = ambient.node, ambient.server
    outsider = node.add_outsider("outsider")
    grid.start()
    live = apps.assert_echoes(outsider.connect(server.ip, 8080))
    assert node.daemon.reload(node.config() | {"meshRanges": [outsider.ip]})["level"] == "info"
    apps.assert_turned_away(outsider, server.ip, 8080)
    apps.assert_reset(live)
