"""The command line, and what `hboned capture` does to a namespace."""

import json
import re

import pytest
from testbed.command import complaint, hboned
from testbed.daemon import REPOSITORY


@pytest.mark.parametrize("word", ["--version", "version"])
def test_version(grid, word):
    result = hboned(grid.hub, word)
    assert result.returncode == 0
    assert re.match(r"hboned \d+\.\d+\.\d+\n", result.stdout)
    assert re.search(r"^libmnl \d", result.stdout, re.MULTILINE)


@pytest.mark.parametrize("word", ["--help", "-h", "help"])
def test_help_lists_every_key_and_variable_of_the_reference(grid, word):
    result = hboned(grid.hub, word)
    assert result.returncode == 0
    schema = json.loads((REPOSITORY / "config/schema.json").read_text())
    reference = (REPOSITORY / "docs/configuration.md").read_text()
    variables = re.findall(r"\| `([A-Z][A-Z0-9_x]+)` \|", reference)
    assert "XDS_ADDRESS" in variables
    listed = re.findall(r"\w+", result.stdout)
    assert {*schema["$defs"]["settings"]["properties"], *variables} <= set(listed)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bogus"], 'unknown command "bogus"'),
        (["--bogus"], "--bogus: unknown option"),
        (["--config"], "--config needs a value"),
        (["--config", "missing.json"], "missing.json: No such file"),
        (["check"], "usage: hboned check FILE"),
        (["check", "one", "two"], "usage: hboned check FILE"),
        (["two\nlines\x1b[2J"], '"two?lines?[2J"'),
        (["capture"], "usage: hboned capture"),
        (["capture", "install"], "usage: hboned capture"),
        (["capture", "erase", "--netns", "x"], "usage: hboned capture"),
        (["capture", "install", "--netns", "x", "--config", "y"], "one --netns or one --config"),
        (["capture", "install", "--netns", "missing"], "missing: No such file"),
        (["capture", "install", "--netns", "/dev/null"], "not a network namespace"),
        (["capture", "install", "--netns", "/proc/self/ns/pid"], "not a network namespace"),
        (["capture", "print", "--virtual-interface", 'a" }; x'], "not an interface name"),
    ],
)
def test_wrong_arguments_exit_1_with_the_cause(grid, tmp_path, arguments, cause):
    assert cause in complaint(hboned(grid.hub, *arguments, cwd=tmp_path))


def state(namespace):
    """The rules, and all that the policy routes could change."""
    commands = ["nft list ruleset", "ip -4 rule", "ip -6 rule"]
    tables = namespace.run("ip", "route", "list", "table", "all").stdout.splitlines()
    routes = [line for line in tables if "table 100" in line]
    return [namespace.run(*command.split()).stdout for command in commands] + routes


@pytest.fixture
def node(grid):
    return grid.add_nodes(1)[0]


@pytest.mark.parametrize("families", [(4, 6), (4,), (6,)])
def test_install_and_remove_are_idempotent(node, families):
    pod = node.add_peer("pod", families=families)
    bare = state(pod)
    pod.capture("remove")
    assert state(pod) == bare
    pod.capture("install")
    captured = state(pod)
    assert "redirect to :15001" in captured[0]
    for rules, wanted in zip(captured[1:3], [True, 6 in families], strict=True):
        assert rules.count("fwmark 0x111/0xfff lookup 100") == wanted
    assert len(captured[3:]) == 1 + (6 in families)
    pod.capture("install")
    assert state(pod) == captured
    for _ in range(2):
        pod.capture("remove")
        assert state(pod) == bare


def test_remove_leaves_the_rules_of_others(node):
    pod = node.add_peer("pod")
    pod.run("nft", "add", "table", "inet", "other")
    pod.ip_batch(["route add 10.99.0.0/16 dev eth0 table 100", "rule add priority 32764 table 7"])
    before = state(pod)
    pod.capture("install")
    pod.capture("remove")
    assert state(pod) == before


def test_installing_again_replaces_the_options(node):
    pod = node.add_pod("pod")
    plain = state(pod)
    options = ["--dns", "--no-inbound", "--no-probes", "--virtual-interface", "docker0"]
    pod.capture("install", *options)
    rules = state(pod)[0]
    for present in ["redirect to :15053", "ct original zone set 1\n", '"docker0"']:
        assert present in rules
        assert present not in plain[0]
    for absent in ["15006", "169.254.7.127"]:
        assert absent not in rules
        assert absent in plain[0]
    pod.capture("install")
    assert state(pod) == plain


def test_print_gives_what_install_installs(node):
    installed, by_hand = node.add_peer("installed"), node.add_peer("by-hand")
    installed.capture("install", "--dns")
    by_hand.run("nft", "-f", "-", input=hboned(node, "capture", "print", "--dns").stdout)
    assert state(by_hand)[0] == state(installed)[0]


@pytest.mark.parametrize("action", ["install", "remove"])
def test_own_namespace_is_refused_under_any_name(node, action):
    before = state(node)
    for path in ["/proc/self/ns/net", node.path]:
        result = hboned(node, "capture", action, "--netns", path)
        assert "the namespace that this command runs in" in complaint(result)
    assert state(node) == before


def test_a_config_gives_the_namespaces_the_mark_and_dns(node, tmp_path):
    pods = [node.add_peer("one"), node.add_peer("two")]
    bare = state(pods[0])
    node.settings = {"packetMark": 0x123, "dnsEnabled": True, "dnsAddress": "localhost:5353"}
    config = node.config() | {"localWorkloads": [pod.local_workload() for pod in pods]}
    path = tmp_path / "config.json"

    def capture(action):
        path.write_text(json.dumps(config))
        return hboned(node, "capture", action, "--config", path)

    assert capture("install").returncode == 0
    for pod in pods:
        assert "0x00000123" in state(pod)[0]
        assert "redirect to :5353" in state(pod)[0]
    assert capture("remove").returncode == 0
    assert [state(pod) for pod in pods] == [bare, bare]

    config["localWorkloads"][1]["networkNamespace"] = "missing"
    assert "missing: No such file" in complaint(capture("install"))
    assert "0x00000123" in state(pods[0])[0], "the last good rules"
    pods[0].capture("remove")
    path.with_suffix(".json.last-good").unlink()
    assert "missing: No such file" in complaint(capture("install"))
    assert state(pods[0]) == bare


@pytest.mark.parametrize("mark", ["0", "4096", "273"])
def test_a_mark_that_would_let_traffic_escape_is_refused(grid, mark):
    result = hboned(grid.hub, "capture", "print", env={"PACKET_MARK": mark})
    assert "neither 0 nor 0x111" in complaint(result)


def test_a_missing_tool_is_named(node, tmp_path):
    pod = node.add_peer("pod")
    result = hboned(node, "capture", "install", "--netns", pod.path, env={"PATH": str(tmp_path)})
    assert "cannot run nft" in complaint(result)
