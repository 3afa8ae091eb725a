"""What a dry run shows of policies and of REGISTRY_ONLY, and what enforcing them then does."""

import pytest
from testbed import apps, endpoints
from testbed.command import explain
from testbed.tools import Watch, authorization, rule

DENIALS = "hboned_dry_run_denials_total"
EGRESS = "outboundTrafficPolicy"
pytestmark = pytest.mark.settings(statsAddress=endpoints.SETTINGS["statsAddress"], logLevel="info")


def test_a_dry_run_marks_just_what_enforcing_denies(grid, ambient):
    node, server = ambient.node, ambient.server
    guest = node.add_pod("guest")
    server.serve(9090)

    def policies(dry_run):
        return [
            authorization("all-closed", [], dry_run=dry_run),
            authorization("clients", [rule(serviceAccounts=["client"])], "server", dry_run),
            authorization("no-admin", [rule(9090)], dry_run=dry_run, action="DENY"),
        ]

    cases = [
        (ambient.client, 8080, None),
        (guest, 8080, "default/clients"),
        (ambient.client, 9090, "default/no-admin"),
    ]
    grid.policies = policies(True)
    grid.start()
    watch = Watch(node, "--json", "--dry-run")
    for source, port, policy in cases:
        for _ in range(2):  # the second verdict is a remembered one
            apps.assert_echoes(source.connect(server.ip, port)).close()
        fields = {"src.identity": source.identity, "dst.hbone_addr": f"{server.ip}:{port}"}
        line = node.daemon.wait_for("connection complete", fields, 2, direction="inbound")
        assert (line.get("dry_run"), line.get("dry_run_policy")) == (policy and "deny", policy)
        if policy:
            watch.wait_for("open", dry_run_policy=policy, verdict="allowed")
            labels = {"destination_workload": "server", "source_principal": source.identity}
            endpoints.wait_for_total(node, DENIALS, 2, policy=policy, **labels)
    assert endpoints.Metrics(node).total(DENIALS) == 4
    assert all("dry_run_policy" in line for line in watch.lines)

    grid.policies = policies(False)
    grid.reload()
    for source, port, policy in cases:
        if policy:
            apps.assert_turned_away(source, server.ip, port)
        else:
            apps.assert_echoes(source.connect(server.ip, port))
    assert endpoints.Metrics(node).total(DENIALS) == 4


def test_a_connection_that_is_older_than_the_dry_run_counts_once(grid, istio, ambient):
    istio.start()
    live = apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    watch = Watch(ambient.node, "--json")
    grid.add_policy("trial", "Allow", [], dryRun=True)
    istio.push()
    watch.wait_for("audit", dry_run_policy="default/trial")
    ambient.node.daemon.wait_for("connection would be denied", dry_run_policy="default/trial")
    grid.add_policy("unrelated", "Deny", [[[{"destinationPorts": [1]}]]])
    istio.push()
    apps.assert_echoes(live).close()
    watch.wait_for("close", dry_run_policy="default/trial")
    assert endpoints.Metrics(ambient.node).total(DENIALS, policy="default/trial") == 1


@pytest.fixture
def outside(ambient):
    host = ambient.node.add_outsider("outside")
    host.serve(443)
    return host


def test_egress_is_tried_and_then_enforced(grid, ambient, outside):
    node, client = ambient.node, ambient.client
    legacy, registered = node.add_peer("legacy", protocol="TCP"), node.add_outsider("registered")
    entry = {"vips": [], "cidrVips": [{"cidr": f"{registered.ip}/32"}]}
    grid.add_service("partner", ports={"443": 443}, loadBalancer={"mode": "Passthrough"}, **entry)
    known = [(legacy.ip, 443), (registered.ip, 443), (ambient.server.ip, 8080)]
    legacy.serve(443), registered.serve(443)
    grid.start()
    live = apps.assert_echoes(client.connect(outside.ip, 443))
    others = [apps.assert_echoes(client.connect(*target)) for target in known]
    watch = Watch(node, "--json")

    grid.settings |= {EGRESS: "REGISTRY_ONLY", "outboundDryRun": True}
    grid.reload()
    watch.wait_for("audit", dst__addr=f"{outside.ip}:443", dry_run_policy=EGRESS)
    for target in [(outside.ipv6, 443), *known]:
        apps.assert_echoes(client.connect(*target))
    endpoints.wait_for_total(node, DENIALS, 2, policy=EGRESS, source_workload="client")
    assert (
        "enforcing REGISTRY_ONLY would deny it" in explain(node, "client", outside.ip, 443)["steps"]
    )

    grid.settings["outboundDryRun"] = False
    grid.reload()
    apps.assert_ended(live)
    apps.assert_turned_away(client, outside.ip, 444)
    denied = watch.wait_for(
        "deny", dst__addr=f"{outside.ip}:444", src__workload="client", policy=EGRESS
    )
    assert "REGISTRY_ONLY" in denied["error"]
    assert explain(node, "client", outside.ip, 443)["verdict"] == "denied"
    for connection in [*others, *(client.connect(*target) for target in known)]:
        apps.assert_echoes(connection)
    endpoints.wait_for_total(node, "istio_tcp_connections_closed_total", 3, response_flags="DENY")


@pytest.fixture
def mesh_config(grid):
    """Writes Istio's MeshConfig where the proxy looks for it."""
    path = grid.folder / "etc/istio/config/mesh"
    path.parent.mkdir(parents=True)

    def write(mode):
        path.with_name("draft").write_text(
            f"{EGRESS}:\n  mode: {mode}\nrootNamespace: istio-system\n"
        )
        path.with_name("draft").rename(path)

    return write


def test_the_mesh_s_own_policy_is_followed(istio, ambient, outside, mesh_config):
    mesh_config("REGISTRY_ONLY")
    istio.start()
    daemon = ambient.node.daemon
    apps.assert_turned_away(ambient.client, outside.ip, 443)
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    mesh_config("REGISTRY")
    assert "is not one of" in daemon.wait_for("keeping the old outbound traffic policy")["error"]
    apps.assert_turned_away(ambient.client, outside.ip, 443)
    mesh_config("ALLOW_ANY")
    daemon.wait_for("outbound traffic policy loaded", mode="ALLOW_ANY")
    apps.assert_echoes(ambient.client.connect(outside.ip, 443))


@pytest.mark.parametrize(
    ("variables", "denials"),
    [
        ({"HBONED_OUTBOUND_TRAFFIC_POLICY": "ALLOW_ANY"}, 0),
        ({"HBONED_OUTBOUND_DRY_RUN": "true"}, 1),
    ],
)
def test_a_variable_outweighs_the_mesh(istio, ambient, outside, mesh_config, variables, denials):
    mesh_config("REGISTRY_ONLY")
    istio.env |= variables
    istio.start()
    apps.assert_echoes(ambient.client.connect(outside.ip, 443))
    assert endpoints.Metrics(ambient.node).total(DENIALS) == denials
