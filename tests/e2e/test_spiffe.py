"""Certificates from a SPIFFE agent, by each of its three APIs, against a stand-in."""

import json
import re
import time

import pytest
import yaml
from testbed import apps, hbone, upgrades
from testbed.command import complaint, findings, hboned
from testbed.istiod import Code
from testbed.manual import examples
from testbed.meeting import Meeting
from testbed.pki import Authority, pem, spiffe
from testbed.spiffe_agent import APIS, DAEMON, Agent, without_files
from testbed.spiffe_wire import Grant
from testbed.waiting import wait_until

pytestmark = pytest.mark.settings(workers=1)
PARTNER = "partner.example"
every_api = pytest.mark.parametrize("api", APIS)
apis_for_pods = pytest.mark.parametrize("api", APIS[1:])


class Rig(Meeting):
    """A Meeting whose daemon has a file, and a second pod, `other`."""

    def __init__(self, grid, api, role="server"):
        super().__init__(grid, role)
        self.other = self.node.add_pod("other")
        self.other.serve(8080)
        self.agent = Agent(grid, api)
        self.agent.register(self.pod)
        self.agent.register(self.other)

    def launch(self, node=None, workers=1, timeout="20s"):
        config = without_files(self.node.config())
        self.daemon = self.node.launch(config, env=self.agent.env | {"SPIRE_TIMEOUT": timeout})
        return self.daemon

    def start(self, **options):
        self.agent.start()
        self.launch(**options).wait_ready()
        return self

    def await_certificate(self, change):
        since = len(self.daemon.log)
        change()
        self.agent.push()
        self.daemon.wait_for("certificate in use", workload="default/pod", since=since)

    def flow(self, pod=None):
        pod = pod or self.pod
        return apps.assert_echoes(hbone.dial(self.peer, pod).open(f"{pod.ip}:8080"))

    def shown(self):
        """The certificate that the pod shows in a new handshake."""
        context = self.grid.ca.tls_context(self.peer.credential)
        with context.wrap_socket(self.peer.connect(self.pod.ip, hbone.PORT)) as connection:
            return connection.getpeercert(binary_form=True)


@every_api
def test_renewals_and_new_roots_are_followed_and_flows_go_on(grid, api):
    rig = Rig(grid, api).start()
    flow, next_root = rig.flow(), Authority(grid.folder, "next")
    rig.await_certificate(lambda: rig.agent.register(rig.pod))
    assert rig.shown() == rig.agent.grants["pod"].chain[0]

    renewed_peer = rig.context(next_root.issue(rig.peer.identity))
    rig.refuses(renewed_peer, "unknown issuer")
    rig.await_certificate(lambda: rig.agent.bundles["cluster.local"].append(next_root))
    rig.accepts(renewed_peer)
    apps.assert_echoes(flow)


@every_api
def test_without_the_agent_a_certificate_serves_until_it_expires(grid, api):
    rig = Rig(grid, api).start()
    rig.flow()
    rig.await_certificate(lambda: rig.agent.register(rig.pod, ends_s=5))
    rig.agent.stop()
    rig.flow()
    warning = wait_until(
        lambda: [
            f
            for f in findings(rig.node, "warn", "certificates")
            if "not being renewed" in f["finding"]
        ]
    )
    assert "Check that the agent runs" in warning[0]["cure"]
    wait_until(lambda: '"failed"' in hboned(rig.node, "status", "--json").stdout, "the expiry")
    apps.assert_turned_away(rig.pod, rig.peer.ip, 8080)
    rig.flow(rig.other)
    rig.agent.register(rig.pod)
    rig.await_certificate(rig.agent.start)
    rig.flow()


@pytest.mark.parametrize(
    ("api", "code"),
    [(api, None) for api in APIS] + [(api, Code.PERMISSION_DENIED) for api in APIS[1:]],
)
def test_a_withdrawal_costs_that_workload_alone_until_it_is_registered_again(grid, api, code):
    rig = Rig(grid, api).start()
    doomed, spared = apps.assert_echoes(rig.pod.connect(rig.peer.ip, 8080)), rig.flow(rig.other)
    if code:
        rig.agent.failures["pod"] = code
    else:
        del rig.agent.grants["pod"]
    rig.agent.push()
    apps.assert_reset(doomed)
    apps.assert_turned_away(rig.pod, rig.peer.ip, 8080)
    apps.assert_echoes(spared)
    rig.flow(rig.other)
    (finding,) = findings(rig.node, "FAIL", "certificates")
    assert finding["finding"].startswith("default/pod") and "Register" in finding["cure"]
    assert len(rig.daemon.find(level="warn", scope=re.compile("identity"))) == 1

    rig.await_certificate(lambda: (rig.agent.failures.clear(), rig.agent.register(rig.pod)))
    rig.flow()


@every_api
def test_a_partner_vouches_for_its_own_names_until_its_bundle_is_withdrawn(grid, api):
    rig, partner = Rig(grid, api), Authority(grid.folder, "partner")
    rig.agent.bundles[PARTNER] = [partner]
    rig.agent.register(rig.pod, federates_with=[PARTNER])
    rig.start()
    theirs = partner.issue(f"spiffe://{PARTNER}/billing")
    rig.refuses(rig.context(partner.issue(rig.peer.identity)), "unknown issuer")
    rig.refuses(rig.context(grid.ca.issue(f"spiffe://{PARTNER}/billing")), "unknown issuer")
    rig.refuses(rig.context(grid.ca.issue("spiffe://third.example/a")), "no bundle")
    ours = rig.flow()
    rig.accepts(rig.context(theirs))
    tunnel = rig.tunnel
    if api != "workload":  # whose one answer has one set of bundles
        with pytest.raises(OSError):
            hbone.dial(rig.peer, rig.other, theirs).open(f"{rig.other.ip}:8080")

    rig.await_certificate(rig.agent.grants["pod"].federates_with.clear)
    tunnel.wait_closed()
    rig.refuses(rig.context(theirs), "no bundle")
    apps.assert_echoes(ours)


def with_trailing_bytes(grid, grant):
    grant.extra = b"\0\0"
    return "malformed"


def with_another_key(grid, grant):
    grant.key = Grant(grant.identity, grid.ca).key
    return "does not match the private key"


def for_another_identity(grid, grant):
    other = Grant(spiffe("admin"), grid.ca)
    grant.chain, grant.key = other.chain, other.key
    return "the certificate is for .*admin"


@every_api
def test_a_malformed_answer_is_ignored(grid, api):
    rig = Rig(grid, api).start()
    good = rig.shown()
    for spoil in (with_trailing_bytes, with_another_key, for_another_identity):
        grant = Grant(rig.pod.identity, grid.ca)
        cause = spoil(grid, grant)
        rig.agent.grants["pod"] = grant
        rig.agent.push()
        rig.daemon.wait_for(level="warn", error=re.compile(f"ignored: .*{cause}"))
        assert rig.shown() == good
    rig.agent.open_streams(None if api == "workload" else "pod")[0].output.put(b"\xff")
    rig.daemon.wait_for(level="warn", error=re.compile("cannot be decoded"))
    rig.flow()


@every_api
def test_a_missing_socket_is_one_line_and_a_finding(grid, api):
    rig = Rig(grid, api)
    daemon = rig.launch(timeout="300ms").wait_ready()
    failed = wait_until(lambda: findings(rig.node, "FAIL", "certificates")[1:])
    assert "No such file" in failed[0]["finding"] and "agent runs" in failed[0]["cure"]
    apps.assert_turned_away(rig.pod, rig.peer.ip, 8080)
    (line,) = daemon.find(level="warn", scope=re.compile("identity"))
    assert rig.agent.plain in line["error"]
    rig.await_certificate(rig.agent.start)
    rig.flow()


@every_api
def test_a_connection_waits_for_a_new_workload_s_registration(grid, api):
    rig = Rig(grid, api)
    del rig.agent.grants["pod"]
    rig.start()
    connection = rig.pod.connect(rig.peer.ip, 8080)
    rig.flow(rig.other)
    rig.agent.register(rig.pod)
    apps.assert_echoes(connection)
    assert not rig.daemon.find(level="warn", scope=re.compile("identity"))


@every_api
def test_an_upgrade_from_files_to_the_agent_and_onwards_cuts_nothing(grid, api):
    rig = Rig(grid, api)
    upgrades.enable(grid)
    grid.start()
    rig.agent.start()
    flows = [rig.flow(), apps.assert_echoes(rig.pod.connect(rig.peer.ip, 8080))]
    for _ in range(2):
        assert upgrades.upgrade(rig.node, launch=rig.launch) == [2]
        for flow in flows:
            apps.assert_echoes(flow)
        assert rig.shown() == rig.agent.grants["pod"].chain[0]


def test_a_reload_moves_a_workload_between_files_and_the_agent(grid):
    rig = Rig(grid, "workload").start()
    flow = rig.flow()
    assert rig.daemon.reload(rig.node.config())["level"] == "info"
    assert rig.shown() != rig.agent.grants["pod"].chain[0]
    rig.await_certificate(lambda: rig.daemon.reload(without_files(rig.node.config())))
    assert rig.shown() == rig.agent.grants["pod"].chain[0]
    apps.assert_echoes(flow)


@apis_for_pods
def test_under_istio_each_pod_has_a_stream_of_its_own(grid, istio, api):
    (node,) = grid.add_nodes(1)
    one, two = (node.add_pod(name, service_account="twin") for name in ("one", "two"))
    two.serve(8080)
    agent = Agent(grid, api).start()
    for pod in (one, two):
        agent.register(pod)
    istio.start(**agent.env)
    apps.assert_echoes(one.connect(two.ip, 8080))
    (stream,) = agent.open_streams("one")
    assert (stream.request["ns"], stream.request["pod-uid"]) == ("default", one.uid)
    istio.cni(node).delete(one)
    wait_until(lambda: stream.closed)
    assert len(agent.open_streams("two")) == 1 and not istio.istiod.csrs
    assert len(findings(node, "ok", "certificates")) == 1 + (api == "broker")


def test_the_manual_s_host_needs_no_key_and_takes_a_partner_from_a_file(grid):
    _, db = grid.add_nodes(2)
    client = grid.nodes[0].add_peer("client")
    db.serve(8080)
    config = json.loads(examples("spiffe", "On a host", "json")[0])
    agent, partner = Agent(grid, "workload"), Authority(grid.folder, "partner")
    agent.bundles["example.org"] = [grid.ca]
    agent.grants["db"] = Grant(config["workloads"][0]["identity"], grid.ca)
    (grid.folder / "partner.pem").write_bytes(pem(partner.certificate))
    steps = examples("spiffe", "Federation", "sh")[1].replace("/etc/hboned", ".")
    db.run("sh", "-ec", steps, cwd=grid.folder)
    config["settings"] |= grid.settings | {"trustBundles": "bundles"}
    db.launch(config, env=agent.start().env).wait_ready()
    for credential in (
        grid.ca.issue("spiffe://example.org/a"),
        partner.issue(f"spiffe://{PARTNER}/a"),
    ):
        apps.assert_echoes(hbone.dial(client, db, credential).open(f"{db.ip}:8080"))


def test_the_manual_s_chart_values_choose_the_agent(grid, istio, ambient):
    values = yaml.safe_load(examples("spiffe", "On Kubernetes", "yaml")[0])
    agent, mounted = Agent(grid, "delegated").start(), values["volumeMounts"][0]["mountPath"]
    for pod in (ambient.client, ambient.server):
        agent.register(pod)
    istio.start(
        **{k: v.replace(f"{mounted}/admin.sock", agent.plain) for k, v in values["env"].items()}
    )
    apps.assert_echoes(ambient.client.connect(ambient.server.ip, 8080))
    assert not istio.istiod.csrs


def test_the_broker_must_be_an_agent_and_sees_our_newest_certificate(grid):
    rig = Rig(grid, "broker")
    real, rig.agent.credential = rig.agent.credential, grid.ca.issue(spiffe("impostor"))
    rig.start().daemon.wait_for(level="warn", error=re.compile("the server is .*impostor"))
    assert not rig.agent.open_streams("pod")
    rig.agent.stop()
    rig.agent.credential = real
    rig.await_certificate(rig.agent.start)
    rig.agent.own = Grant(DAEMON, grid.ca)
    rig.agent.push()
    newest = [pem(rig.agent.own.credential.certificate)]
    wait_until(lambda: [s.caller for s in rig.agent.open_streams("pod")] == [newest])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CA_PROVIDER": "spire"}, "expected spiffe_workload, spiffe_broker or"),
        ({"CA_PROVIDER": "spiffe_workload"}, "SPIFFE_ENDPOINT_SOCKET): expected unix:///PATH"),
        (
            {"SPIRE_ENABLED": "true", "SPIRE_ADMIN_ENDPOINT_SOCKET": "unix://run/a"},
            'not "unix://run/a"',
        ),
        ({"SPIRE_ENABLED": "true", "SPIRE_ADMIN_ENDPOINT_SOCKET": "/a" * 60}, "too long"),
    ],
)
def test_a_wrong_setting_stops_the_start(grid, variables, message):
    assert message in complaint(hboned(grid.hub, env=variables))


@pytest.mark.slow
@apis_for_pods
def test_250_pods_get_their_identities_at_under_20_kib_each(grid, istio, api, many_descriptors):
    (node,) = grid.add_nodes(1)
    agent = Agent(grid, api).start()
    pods = [node.add_peer(f"pod{number}", families=(4,)) for number in range(250)]
    for pod in pods:
        pod.enrolled = True
    grants = {pod.name: Grant(pod.identity, grid.ca) for pod in pods}
    agent.stop()
    istio.start(**agent.env)
    before, agent.grants = node.daemon.resident_bytes(), grants
    agent.start()
    wait_until(lambda: any(stream.name for stream in agent.streams), "the first pod's stream")
    began = time.monotonic()
    node.daemon.wait_for("certificate in use", count=250 + (api == "broker"))
    each = (node.daemon.resident_bytes() - before) / 250
    print(
        f"{api}: {time.monotonic() - began:.2f} s from the first answer, {each / 1024:.1f} KiB each"
    )
    assert each < 20 * 1024
