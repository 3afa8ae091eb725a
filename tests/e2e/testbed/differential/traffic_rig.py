"""The rig for meshes and policies: where connections go, and how they are counted.

| Key of a case | Holds |
|---|---|
| pods | For a captured pod, what its record has beyond pod_record |
| workloads, services, policies | Records. "presents" is the account that a workload really has |
| earlier | Replaces these four in a first push, which the case's own then follows |
| env | Variables |
| servicesFirst | Services arrive before workloads |
| losesFirstSyn | The first IPv4 packet to an HBONE port is dropped |

A probe with "held" connects before the last push, and asks afterwards. During one with "outage",
the applications of that pod refuse connections.
"""

import collections
import contextlib
import itertools
import re

from ..istio import wait_ready
from ..pki import spiffe
from .compare import OUTCOME
from .rig import PODS, Rig, ask, pod_record

# Endpoints are drawn at random, so a probe is repeated until both have shown the same ones. The
# rarest that a generator makes has one chance in 20, and 254 draws miss it twice in a million.
BATCHES = (2, 4, 8, 16, 32, 64, 128)
ENOUGH_IF_DISJOINT = 30
HELD_ROUNDS = 200
LIVES, IS_CUT = "lives", "is cut"
FIRST_SYN_RULES = """table ip loss {
    chain first_syn {
        type filter hook forward priority 0
        tcp dport 15008 quota until 100 bytes drop
    }
}"""
OUTAGE_RULES = """table inet outage {
    chain applications {
        type filter hook input priority 0
        tcp dport 8080 reject with tcp reset
    }
}"""


@contextlib.contextmanager
def _applied(namespace, rules):
    namespace.run("nft", "-f", "-", input=rules)
    yield
    namespace.run("nft", "delete", rules.partition("{")[0])


def workloads_of(case):
    pods = [pod_record(name, **case.get("pods", {}).get(name, {})) for name in PODS]
    return pods + case.get("workloads", [])


def holders_of(case, ip):
    return [record for record in workloads_of(case) if ip in record["workloadIps"]]


def identity_of(record, account=None):
    account = account or record.get("serviceAccount", "default")
    return spiffe(account, record["namespace"], record.get("trustDomain", "cluster.local"))


def _comparable_headers(headers):
    """Without what is random: the trace's id, and the client's port."""
    shown = {name: value for name, value in headers.items() if not name.startswith(":")}
    if "traceparent" in shown:
        shown["traceparent"] = re.sub("[0-9a-f]{16,}", "ID", shown["traceparent"])
    if "forwarded" in shown:
        shown["forwarded"] = re.sub(r':\d+"', ':PORT"', shown["forwarded"])
    return shown


class TrafficRig(Rig):
    KEPT = frozenset(
        [
            "uid",
            "name",
            "namespace",
            "hostname",
            "workloadIps",
            "vips",
            "ports",
            "destination",
            "hboneMtlsPort",
            "weight",
            "mode",
            "routingPreferences",
            "healthPolicy",
            "region",
            "zone",
            "subzone",
            "cidr",
            "protocol",
            "scope",
            "action",
            "rules",
            "network",
            "NETWORK",
            "HBONED_RETRIES",
            "serviceAccount",
            "Exact",
            "Prefix",
            "Suffix",
            "Presence",
        ]
    )

    def server_context(self, ip):
        """An address belongs to the last healthy record that holds it; others are stale."""
        holders = sorted(
            holders_of(self.case, ip), key=lambda r: (r.get("status") != "Unhealthy", r["uid"])
        )
        if not holders:
            return super().server_context(ip)
        return self.context(identity_of(holders[-1], holders[-1].get("presents")), True)

    def _publish(self, case):
        services, policies = case.get("services", []), case.get("policies", [])
        self.publish(workloads_of(case), services, policies, case.get("servicesFirst"))

    @contextlib.contextmanager
    def running(self, case):
        self.case = case
        self._publish(case | case.get("earlier", {}))
        with self.launched(**case.get("env", {})):
            if case.get("losesFirstSyn"):
                self.held.enter_context(_applied(self.node, FIRST_SYN_RULES))
            yield

    def settle(self):
        wait_ready(self.node)
        self._flows = {}
        for probe in self.case["probes"]:
            if probe.get("held"):
                with contextlib.suppress(OSError):
                    ask(connection := self.open(probe))
                    self._flows[str(probe)] = connection
        self._publish(self.case)

    def _held_observations(self, probe):
        """The flow is echoed until it is cut, which may take the proxy a moment."""
        connection = self._flows.get(str(probe))
        state = LIVES if connection else "was never let in"
        fresh, _ = self.follow(probe)
        for _ in range(HELD_ROUNDS):
            if state == LIVES:
                try:
                    connection.sendall(b".")
                    state = LIVES if connection.recv(1) else IS_CUT
                except OSError:
                    state = IS_CUT
            yield {OUTCOME: {state}, "_fresh": fresh}

    def _follow_often(self, probe, count):
        pod = self.pods.get(probe.get("outage"))
        with _applied(pod, OUTAGE_RULES) if pod else contextlib.nullcontext():
            return [self.follow(probe) for _ in range(count)]

    def observations(self, probe):
        if probe.get("held"):
            yield from self._held_observations(probe)
            return
        seen = collections.defaultdict(set)
        batches = BATCHES if probe["from"] in PODS else [1]
        for batch, total in zip(batches, itertools.accumulate(batches)):
            for path, headers in self._follow_often(probe, batch):
                seen[OUTCOME].add(path)
                for name, value in _comparable_headers(headers).items():
                    seen[f"header {name}"].add(value)
            # A flow that is held open would keep the counters from settling.
            for labels in [] if self._has_held_flows else self.newly_counted():
                reporter = labels.pop("reporter")
                for name, value in labels.items():
                    seen[f"label {name} of the {reporter}"].add(value)
            yield {aspect: set(values) for aspect, values in seen.items()} | {"_draws": total}

    @property
    def _has_held_flows(self):
        return any(probe.get("held") for probe in self.case["probes"])

    def is_uncertain(self, probe):
        return probe["from"] in PODS or probe.get("held")

    def is_conclusive(self, difference):
        if not self.is_uncertain(difference.probe):
            return True
        ours, theirs = difference.ours, difference.theirs
        draws = min(side.get("_draws", 0) for side in (difference.all_ours, difference.all_theirs))
        return draws >= ENOUGH_IF_DISJOINT and not ours & theirs and ours and theirs
