"""Starting from ztunnel's environment, and stopping."""

import json
import re
import signal
from pathlib import Path

import pytest
from testbed import apps
from testbed.command import complaint, hboned
from testbed.daemon import REPOSITORY
from testbed.waiting import wait_until

EXAMPLE = REPOSITORY / "config/examples/local-xds.yaml"
# One workload and no xDS: ready with no control plane to talk to.
ALONE = {"XDS_ADDRESS": "", "PROXY_MODE": "dedicated", "PROXY_WORKLOAD_INFO": "shop/db-0/db"}


@pytest.fixture
def node(grid):
    return grid.add_nodes(1)[0]


@pytest.fixture
def alone(grid):
    return ALONE | {"CA_ROOT_CA": str(grid.ca.path)}


def config_dump(node, port=15000):
    connection = node.connect("127.0.0.1", port)
    connection.sendall(b"GET /config_dump HTTP/1.0\r\n\r\n")
    return json.loads(apps.read_to_end(connection).partition(b"\r\n\r\n")[2])


@pytest.mark.parametrize("arguments", [[], ["proxy", "ztunnel"]])
def test_the_local_yaml_example_gives_one_endpoint(node, alone, arguments):
    node.launch(env=alone | {"LOCAL_XDS_PATH": EXAMPLE}, arguments=arguments).wait_ready()
    dump = config_dump(node)
    assert list(dump["services"][0]["endpoints"]) == ["db-0"]
    (match,) = dump["policies"][0]["rules"][0][0]
    assert match["principals"] == [{"Exact": "cluster.local/ns/shop/sa/cart"}]


def test_yaml_in_a_variable_may_write_text_as_numbers(node, alone):
    text = "workloads: [{namespace: 1, canonicalRevision: 1.10, workloadIps: [], services: {}}]"
    node.launch(env=alone | {"LOCAL_XDS": text}).wait_ready()
    (workload,) = config_dump(node)["workloads"]
    assert (workload["namespace"], workload["canonicalRevision"]) == ("1", "1.10")
    assert workload["protocol"] == "TCP"
    assert node.daemon.find("workloads with no protocol are reached in plaintext", workloads=1)


@pytest.mark.parametrize("text", ["", "\ufeff# nothing\r\n", "---\n", "{}", "workloads:\n"])
def test_an_empty_yaml_file_is_refused_unless_it_says_so(grid, node, alone, text):
    path = grid.folder / "mesh.yaml"
    path.write_text(text)
    variables = alone | {"LOCAL_XDS_PATH": str(path)}
    assert "mesh.yaml: it is empty" in complaint(hboned(node, env=variables))
    path.write_text("workloads: []")
    node.launch(env=variables).wait_ready()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"IPV6_ENABLED": "yes"}, 'IPV6_ENABLED: expected true or false, not "yes"'),
        ({"LOCAL_XDS": "{}", "LOCAL_XDS_PATH": "x"}, "only one of LOCAL_XDS_PATH and LOCAL_XDS"),
        ({"LOCAL_XDS_PATH": "missing"}, "LOCAL_XDS_PATH: missing: No such file"),
        ({"LOCAL_XDS": "workloads: ["}, "LOCAL_XDS: line 2"),
        (
            {"LOCAL_XDS": EXAMPLE.read_text().replace("node:", "nodes:")},
            'LOCAL_XDS: workloads[0]: unknown key "nodes"; did you mean "node"?',
        ),
        (
            {"LOCAL_XDS": EXAMPLE.read_text().replace("dryRun: false", "")},
            'LOCAL_XDS: policies[0]: missing key "dryRun"',
        ),
        ({"COMPLIANCE_POLICY": "fips-140-1"}, "fips-140-1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_environment_stops_the_start(node, alone, variables, message):
    assert message in complaint(hboned(node, env=alone | variables, cwd=node.grid.folder))


@pytest.mark.parametrize(
    ("variable", "text", "key", "value", "warning"),
    [
        ("ISTIO_META_DNS_CAPTURE", "0", "dnsEnabled", False, 'not "0"; using false'),
        ("TLS12_ENABLED", "True", "tls12Enabled", True, 'not "True"; using true'),
        ("SECRET_TTL", "1day", "secretTtl", "24h", None),
        ("SECRET_TTL", "2 Weeks", "secretTtl", "336h", None),
        ("KEEPALIVE_TIME", "4min", "keepaliveTime", "4m", None),
        ("POOL_UNUSED_RELEASE_TIMEOUT", "1m 30s", "poolIdleTimeout", "90s", None),
        ("POOL_MAX_STREAMS_PER_CONNECTION", "0", "poolMaxStreams", 1, 'not "0"; using 1'),
        ("RUST_LOG", "3", "logLevel", "3", None),
        ("RUST_LOG", "info,[outbound]=debug", "logLevel", "info,[outbound]=debug", None),
    ],
)
def test_it_starts_with_what_ztunnel_starts_with(node, alone, variable, text, key, value, warning):
    daemon = node.launch(env=alone | {variable: text}).wait_ready()
    assert config_dump(node)["config"][key] == value
    warnings = daemon.find("doubtful variable", level="warn", variable=variable)
    assert [line["detail"].partition(", ")[2] for line in warnings] == [warning] * bool(warning)
    assert not daemon.find(level="debug")


def test_proxy_config_is_laid_over_the_mesh_file(grid, node, alone):
    mesh = grid.folder / "etc/istio/config/mesh"
    mesh.parent.mkdir(parents=True)
    mesh.write_text("trustDomain: x\ndefaultConfig:\n  proxyAdminPort: 16000\n  concurrency: 1\n")
    secrets = {"AUTH_TOKEN": "hush-hush", "CA_HEADER_key": "hush-hush", "RUST_LOG": "trace"}
    daemon = node.launch(env=alone | secrets | {"PROXY_CONFIG": '{"concurrency": 3}'}).wait_ready()
    dump = config_dump(node, 16000)
    assert dump["config"]["workers"] == 3
    assert "hush-hush" not in json.dumps([dump, daemon.log])

    mesh.write_text("defaultConfig: 1")
    said = complaint(hboned(node, env=alone, cwd=grid.folder))
    assert "etc/istio/config/mesh: defaultConfig: expected an object" in said


def test_a_file_opens_no_port_of_its_own_and_a_variable_overrides_it(node):
    daemon = node.start()
    assert node.run("ss", "--listening", "--tcp", "--udp", "--no-header").stdout == ""
    daemon.stop()
    node.start(env={"HBONED_ADMIN_ADDRESS": "localhost:15000", "NODE_NAME": "variable"})
    assert config_dump(node)["config"]["nodeName"] == "variable"


def test_the_descriptor_limit_is_raised(node):
    daemon = node.start(wrapper=["prlimit", "--nofile=64:4096"])
    assert re.search(r"open files +4096 +4096", Path(f"/proc/{daemon.pid}/limits").read_text())


def test_sighup_without_a_file_is_harmless(node, alone):
    daemon = node.launch(env=alone).wait_ready()
    assert daemon.reload()["message"] == "no reload without --config"
    daemon.stop()


def test_a_signal_before_the_first_sync_ends_it(node, alone):
    roots = {"XDS_ADDRESS": "localhost:15012", "XDS_ROOT_CA": alone["CA_ROOT_CA"]}
    daemon = node.launch(env=alone | roots | {"TERMINATION_GRACE_PERIOD_SECONDS": 600})
    daemon.wait_for("starting")
    daemon.stop()
    assert not daemon.find("ready")


@pytest.mark.settings(drainDeadline="1h")
def test_a_second_sigint_cuts_the_drain_short(pair):
    flow = apps.assert_echoes(pair.client.connect(pair.server.ip, 8080))
    daemon = pair.n1.daemon
    daemon.signal(signal.SIGINT)
    daemon.wait_for("draining")
    daemon.signal(signal.SIGTERM)
    assert daemon.reload()["message"] == "no reload during a drain"
    apps.assert_echoes(flow)
    daemon.signal(signal.SIGINT)
    daemon.wait_exit()
    apps.assert_ended(flow)
    wait_until(lambda: pair.app.open_count == 0, "the far application to be let go")
