"""The verdicts of `hboned explain` against real connections, over seeded random meshes."""

import collections
import itertools
import os
import random

from testbed import apps
from testbed.command import explain
from testbed.netns import host_port

PORTS = {"80": 8080, "90": 9090}
NODE_PORT = 30080
SEED = int(os.environ.get("EXPLAIN_SEED", "1"))
ROUNDS, PROBES = 5, 20
PRESENT = [{"Presence": []}]


class World:
    """Pods stay from round to round. Health, services and policies are drawn anew."""

    def __init__(self, grid, seed):
        self.grid = grid
        self.dice = random.Random(seed)
        n1, n2 = grid.add_nodes(2)
        self.meshed = [
            n1.add_pod("cart"),
            n1.add_pod("bank", namespace="other"),
            n2.add_pod("web"),
            n2.add_pod("vault", namespace="other"),
            n2.add_pod("four", families=(4,)),
            n2.add_pod("six", families=(6,)),
        ]
        unencrypted = n1.add_pod("unencrypted", protocol="TCP")
        self.servers = [*self.meshed, unencrypted, n2.add_peer("legacy", protocol="TCP")]
        self.outside = [n1.add_peer("listed", protocol="TCP"), n2.add_outsider("unlisted")]
        self.clients = [*self.meshed, unencrypted, *self.outside, *self.outside]
        for pod, port in itertools.product(self.servers, PORTS.values()):
            pod.serve(port, apps.saying("in"))
        grid.start(logLevel="warn,config=info,app=info")

    def draw_match(self):
        dice, pod = self.dice, self.dice.choice(self.clients)
        fields = {
            "principals": [{"Exact": pod.identity.removeprefix("spiffe://")}],
            "namespaces": [{"Exact": pod.namespace}],
            "serviceAccounts": [{"namespace": pod.namespace, "serviceAccount": pod.name}],
            "sourceIps": [dice.choice(["10.1.0.0/16", "10.2.0.0/16", "fd00::/16", *pod.ips])],
            "destinationIps": [dice.choice(dice.choice(self.servers).ips)],
            "destinationPorts": [dice.choice(list(PORTS.values()))],
        }
        return {
            dice.choice([name, name, f"not{name[0].upper()}{name[1:]}"]): fields[name]
            for name in dice.sample(list(fields), dice.randint(1, 2))
        }

    def draw_mesh(self, strict):
        dice, grid = self.dice, self.grid
        grid.services.clear()
        grid.policies.clear()
        for pod in self.servers:
            pod.record |= {"services": {}, "authorizationPolicies": []}
            pod.record["status"] = dice.choice(["Healthy"] * 6 + ["Unhealthy"])
        for size in (1, 2, len(self.meshed)):
            pods = self.meshed if size > 2 else self.servers
            grid.add_service(f"of-{size}", dice.sample(pods, size), PORTS)
        if strict:
            grid.add_policy("strict", "Deny", [[[{"notPrincipals": PRESENT}]]], "Global")
        for number in range(dice.randint(1, 3)):
            pod, scope = dice.choice(self.meshed), dice.choice(["Namespace", "WorkloadSelector"])
            rules = [[[self.draw_match()]] for _ in range(dice.randint(1, 2))]
            grid.add_policy(
                f"p{number}", dice.choice(["Allow", "Deny"]), rules, scope, pod.namespace
            )
            if scope == "WorkloadSelector":
                pod.record["authorizationPolicies"].append(f"{pod.namespace}/p{number}")
        grid.reload()
        self.play_kube_proxy()

    def endpoints(self, service):
        pods = [pod for pod in self.servers if service.key in pod.record["services"]]
        return [pod for pod in pods if pod.record["status"] == "Healthy"]

    def play_kube_proxy(self):
        """Each VIP leads to its endpoints in turn, and the nodes' NODE_PORT to `four`."""
        rules = [f"tcp dport {NODE_PORT} dnat ip to {self.meshed[4].ip}:8080"]
        for service, (port, target) in itertools.product(self.grid.services, PORTS.items()):
            for vip, family, own in zip(service.ips, ["ip", "ip6"], ["ipv4", "ipv6"]):
                ips = list(filter(None, (getattr(pod, own) for pod in self.endpoints(service))))
                for turn, ip in enumerate(ips):
                    rules += [
                        f"{family} daddr {vip} tcp dport {port} numgen inc mod {len(ips) - turn} 0 "
                        f"dnat {family} to {host_port(ip, target)}"
                    ]
        lines = ["table inet kube", "delete table inet kube", "table inet kube {"]
        lines += ["chain services {", "type nat hook prerouting priority -100", *rules, "}"]
        lines += ["chain unserved {", "type filter hook forward priority 0"]
        lines += ["ip daddr 10.200.0.0/16 reject with tcp reset"]
        lines += ["ip6 daddr fd00:200::/64 reject with tcp reset", "}", "}", ""]
        for node in self.grid.nodes:
            node.run("nft", "-f", "-", input="\n".join(lines))

    def draw_probe(self):
        """Gives the client, address and port, and whether the verdict must be certain."""
        dice, client = self.dice, self.dice.choice(self.clients)
        kind = dice.choice(["pod"] * 4 + ["service"] * 4 + ["node port"])
        if kind == "pod":
            pod = dice.choice(self.servers)
            return client, dice.choice(pod.ips), dice.choice([8080, 9090]), pod in self.meshed
        if kind == "service" or client is self.meshed[4]:
            return client, dice.choice(dice.choice(self.grid.services).ips), 80, False
        return client, client.node.ip, NODE_PORT, False


def gets_in(client, ip, port):
    try:
        return apps.ask(client, ip, port) == "in"
    except TimeoutError:
        raise
    except OSError:
        return False


def test_a_verdict_is_what_real_connections_meet(grid):
    world = World(grid, SEED)
    verdicts = collections.Counter()
    for number in range(ROUNDS):
        world.draw_mesh(strict=number % 2 == 0)
        for _ in range(PROBES):
            client, ip, port, is_certain = world.draw_probe()
            answer = explain(
                client.node, client.uid if client.record else client.ips[":" in ip], ip, port
            )
            verdicts[answer["verdict"]] += 1
            story = f"round {number}, {client.name} to {ip} port {port}: {answer}"
            if answer["verdict"] == "unknown":
                assert not is_certain, story
                continue
            outcomes = {gets_in(client, ip, port) for _ in range(1 if is_certain else 8)}
            assert outcomes == {answer["verdict"] == "allowed"}, story
    assert min(verdicts["allowed"], verdicts["denied"]) > ROUNDS * PROBES / 10, verdicts
    assert verdicts["unknown"] < ROUNDS * PROBES / 2, verdicts
