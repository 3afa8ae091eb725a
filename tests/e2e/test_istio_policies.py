"""Istio's objects in a file: their translation, held against a real istiod's, and its effect."""

import json

import pytest
from testbed import apps, endpoints, policy_table
from testbed.command import complaint
from testbed.tools import authorization, offline, rule, save

RECORDED = json.loads(policy_table.RECORDED.read_text())
STRICT = {"notPrincipals": [{"Presence": []}]}
# Where istiod lists a policy and never sends it: the rules that its documents ask for.
NEVER_SENT = {
    "strict ports of a permissive workload in a strict mesh": [
        [[STRICT | {"destinationPorts": [80]}]],
        [[STRICT | {"destinationPorts": [82]}]],
    ],
    "permissive port in an unset namespace of a strict mesh": [
        [[{"notDestinationPorts": [80]}], [STRICT]]
    ],
}


def without_order(outcome):
    """A rule needs all its clauses, so their order and any repeat mean nothing."""
    for policy in outcome["policies"].values():
        policy["rules"] = [
            sorted({json.dumps(clause, sort_keys=True) for clause in each})
            for each in policy["rules"]
        ]
    return outcome


def test_the_translation_is_istiod_s(grid):
    (node,) = grid.add_nodes(1)
    assert list(RECORDED) == list(policy_table.TABLE["cases"])
    settings = grid.settings | {"adminAddress": endpoints.SETTINGS["adminAddress"]}
    config = {"settings": settings, "workloads": policy_table.WORKLOADS}
    daemon = node.launch(config).wait_ready()
    for case, wanted in RECORDED.items():
        reloaded = daemon.reload(config | {"policies": policy_table.objects(case)})
        assert reloaded["level"] == "info", (case, reloaded)
        if case in NEVER_SENT:
            (key,) = set(wanted["lists"]["db"]) - set(wanted["policies"])
            made = {"scope": "WorkloadSelector", "action": "Deny", "dryRun": False}
            wanted["policies"][key] = made | {"rules": NEVER_SENT[case]}
        got = policy_table.outcome(endpoints.config_dump(node))
        assert without_order(got) == without_order(wanted), case


def peer_authentication(mode, **spec):
    head = {"apiVersion": "security.istio.io/v1beta1", "kind": "PeerAuthentication"}
    return head | {"metadata": {"name": "default"}, "spec": {"mtls": {"mode": mode}} | spec}


def test_they_decide_real_connections(grid, ambient):
    node, server = ambient.node, ambient.server
    guest, outsider = node.add_pod("guest", namespace="other"), node.add_outsider("outsider")
    server.record["labels"] = {"tier": "data"}
    server.serve(9090)
    selector = {"matchLabels": {"tier": "data"}}
    rules = [rule(8080, principals=["*/sa/client"]), rule(ipBlocks=[outsider.ip])]
    grid.policies += [
        authorization("callers", rules, selector=selector),
        peer_authentication(
            "STRICT", selector=selector, portLevelMtls={9090: {"mode": "PERMISSIVE"}}
        ),
    ]
    grid.start()
    allowed = [(ambient.client, 8080), (outsider, 9090)]
    for source in (ambient.client, guest, outsider):
        for port in (8080, 9090):
            if (source, port) in allowed:
                apps.assert_echoes(source.connect(server.ip, port))
            else:
                apps.assert_turned_away(source, server.ip, port)


def check(folder, *objects):
    save(folder / "f.yaml", {"workloads": [{"name": "db", "namespace": "default"}]}, *objects)
    return offline(folder, "check", "f.yaml")


def operation(**fields):
    return {"to": [{"operation": fields}]}


@pytest.mark.parametrize(
    ("document", "note"),
    [
        (
            authorization("p", [operation(methods=["GET"])]),
            "judge methods. As under Istio, this rule allows nothing",
        ),
        (authorization("p", [operation(paths=["/a"])], action="DENY"), "this rule denies nothing"),
        (
            authorization("p", [operation(paths=["/a"], ports=[80])], action="DENY"),
            "by its other fields",
        ),
        (authorization("p", [{}], action="AUDIT"), "only a waypoint can take the action AUDIT"),
        (
            authorization("p", [{}], targetRefs=[{"kind": "Service"}]),
            "it is for a waypoint or gateway",
        ),
        (authorization("p", [], "dbb"), "default/p applies to nothing here"),
        (authorization("p", [], namespace="shpo"), "shpo/p applies to nothing here"),
        (peer_authentication("DISABLE"), "DISABLE counts as PERMISSIVE"),
        ({"apiVersion": "v1", "kind": "Service"}, "a Service has no effect here"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_check_says_what_is_not_enforced_as_written(tmp_path, document, note):
    warning, verdict = check(tmp_path, document).stdout.splitlines()
    assert "doubtful configuration" in warning and note in warning and "(line " in warning
    assert verdict == "f.yaml: ok"


def test_check_says_when_a_disabled_port_stays_strict(tmp_path):
    ports = {
        "selector": {"matchLabels": {"app": "default"}},
        "portLevelMtls": {80: {"mode": "DISABLE"}},
    }
    result = check(tmp_path, peer_authentication("STRICT"), peer_authentication("UNSET", **ports))
    assert "a port that is DISABLE stays STRICT" in result.stdout


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            authorization("p", []) | {"kind": "AuthorisationPolicy"},
            'kind: "AuthorisationPolicy" is not',
        ),
        (authorization("p", []) | {"apiVersion": "networking.istio.io/v1"}, "apiVersion: "),
        (authorization("p", []) | {"rules": []}, 'unknown key "rules"'),
        (authorization("P_1", []), 'metadata.name: "P_1" is not a name'),
        (authorization("p", [], action="Deny"), 'spec.action: "Deny" is not one of ALLOW, DENY'),
        (authorization("p", [], action="DENY"), "spec: a DENY with no rules denies nobody"),
        (authorization("p", [], selector={}), "spec.selector: it is empty"),
        (
            authorization("p", [], "d*"),
            "spec.selector.matchLabels.app: a selector takes no wildcard",
        ),
        (authorization("p", [None]), "spec.rules[0]: expected an object"),
        (authorization("p", [{"from": None}]), "spec.rules[0].from: it is empty"),
        (
            authorization("p", [{"from": [{"source": {}}]}]),
            "spec.rules[0].from[0].source: must not be",
        ),
        (
            authorization("p", [rule(principals=[], namespaces=["a"])]),
            "source.principals: it is empty",
        ),
        (
            authorization("p", [rule(principals=["cluster.local/ns/*/sa/a"])]),
            "only for a start or an end",
        ),
        (authorization("p", [rule(principals=["spiffe://a/ns/b/sa/c"])]), "principals[0]: "),
        (
            authorization("p", [rule(principals=["cart"])]),
            'principals[0]: "cart" can match no peer',
        ),
        (
            authorization("p", [rule(ipBlocks=["10.0.0/8"])]),
            'ipBlocks[0]: "10.0.0/8" is not a CIDR',
        ),
        (authorization("p", [rule(trustDomains=["a"])]), "istiod leaves trustDomains out"),
        (
            authorization("p", [{"when": [{"key": "source.ips", "values": ["::1"]}]}]),
            "when[0].key: ",
        ),
        (authorization("p", [{"when": [{"key": "source.ip"}]}]), 'when[0]: it needs "values"'),
        (
            authorization("p", [])
            | {"metadata": {"name": "p", "annotations": {"istio.io/dry-run": "yes"}}},
            'istio.io/dry-run: "yes" is not one of',
        ),
        (peer_authentication("strict"), 'spec.mtls.mode: "strict" is not one of'),
        (peer_authentication("STRICT", portLevelMtls={80: {}}), "modes for ports need a selector"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_object_that_cannot_mean_what_it_says_is_refused(tmp_path, document, message):
    said = complaint(check(tmp_path, document))
    assert message in said and "(line " in said


def test_what_kubectl_prints_loads_and_a_name_counts_once(tmp_path):
    policy = authorization("p", [{}]) | {"status": {}}
    policy["metadata"] |= {"creationTimestamp": "2026-01-01T00:00:00Z", "generation": 1, "uid": "u"}
    listed = {"apiVersion": "v1", "kind": "List", "items": [policy], "metadata": {}}
    assert check(tmp_path, listed).stdout == "f.yaml: ok\n"
    assert '"default/p" is defined twice' in complaint(check(tmp_path, listed, policy))


def test_beside_istiod_a_selector_is_refused(tmp_path):
    istiod = {"settings": {"xdsAddress": "localhost:15012"}}
    assert "apply p to the cluster" in complaint(
        check(tmp_path, istiod, authorization("p", [], "db"))
    )
