"""The table of Istio's documents in tests/samples, for its recorder and for the test of it."""

from pathlib import Path

import yaml

SAMPLES = Path(__file__).resolve().parents[2] / "samples"
RECORDED = SAMPLES / "istio-policies.json"
TABLE = yaml.safe_load((SAMPLES / "istio-policies.yaml").read_text())
WORKLOADS = TABLE["workloads"]
API = "security.istio.io/v1"


def objects(case):
    """The case's documents, made whole."""
    return [
        short
        | {
            "apiVersion": API,
            "metadata": {"name": f"p{number}", "namespace": "shop"} | short.get("metadata", {}),
        }
        for number, short in enumerate(TABLE["cases"][case])
    ]


def outcome(dump):
    """What a /config_dump has of the case: each workload's list, and the policies that count."""
    names = {workload["name"] for workload in WORKLOADS}
    lists = {
        workload["name"]: sorted(workload.get("authorizationPolicies", []))
        for workload in dump["workloads"]
        if workload["name"] in names
    }
    listed = {key for keys in lists.values() for key in keys}
    policies = {
        key: {name: policy[name] for name in ("scope", "action", "dryRun", "rules")}
        for policy in dump["policies"]
        # istiod also sends what it has made of a PeerAuthentication that no workload needs.
        if "_" not in (key := f"{policy['namespace']}/{policy['name']}") or key in listed
    }
    return {"lists": lists, "policies": policies}
