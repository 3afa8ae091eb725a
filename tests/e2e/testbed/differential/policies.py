"""Random policies for TrafficRig, on a plain mesh in which each pod is behind a service."""

import copy

from ..netns import host_port
from ..pki import spiffe
from .dice import Dice
from .rig import CLOSED_PORT, PODS, world_ips

SERVERS = ("db", "bank")
VIPS = {"db": world_ips(21), "bank": world_ips(22)}
CLIENTS = [("cart", "shop"), ("cart", "pay"), ("cart-v2", "shop"), ("bank", "shopping")]
PRINCIPALS = [
    {"Exact": "cluster.local/ns/shop/sa/cart"},
    {"Exact": "cluster.local/ns/pay/sa/bank"},
    {"Exact": "cluster.local/ns/shop/sa/Cart"},
    {"Exact": "cluster.local/ns/shop/sa/*"},
    {"Exact": spiffe("cart", "shop")},
    {"Prefix": "cluster.local/ns/shop"},
    {"Prefix": "cluster.local/ns/shop/sa/cart"},
    {"Prefix": "spiffe://"},
    {"Suffix": "/sa/cart"},
    {"Suffix": "//cluster.local/ns/pay/sa/cart"},
]
NAMESPACES = [{"Exact": "shop"}, {"Exact": "pay"}, {"Prefix": "shop"}, {"Suffix": "ay"}]
ANY_TEXT = [{"Presence": []}, {"Presence": []}, {"Prefix": ""}, {"Suffix": ""}, {"Exact": ""}]
RANGES = ["10.1.0.0/16", "10.1.0.2/32", "10.1.0.3/31", "10.9.0.0/30", "10.9.0.5/24", "0.0.0.0/0"]
RANGES += ["fd00:1::/64", "fd00:1::3/128", "fd00:9::/126", "::/0", "::ffff:10.0.0.0/104"]
ENTRIES = {
    "principals": PRINCIPALS + ANY_TEXT,
    "namespaces": NAMESPACES * 2 + ANY_TEXT,
    "serviceAccounts": [{"namespace": space, "serviceAccount": name} for name, space in CLIENTS],
    "sourceIps": RANGES,
    "destinationIps": RANGES,
    "destinationPorts": [80, 8080, 8080, 9090, 15008, 0],
}
UNREADABLE = {"principals": {}, "namespaces": {}, "destinationPorts": 65536 + 8080}
PLAINTEXT = {"notPrincipals": [{"Presence": []}]}
PEER_AUTHENTICATION = "converted_peer_authentication_"


def key_of(policy):
    return f"{policy['namespace']}/{policy['name']}"


class Generator:
    def __init__(self, seed):
        self.dice = Dice(f"policies {seed}")
        self.twist = self.dice.in_turn(
            seed,
            [self.leave, self.lose_first_syn, self.change_policies, self.omit_a_policy]
            + [self.leave, self.allow_one_family, self.change_records, self.spoil_an_entry],
        )

    def field(self, name):
        return self.dice.pick(name, name, f"not{name[0].upper()}{name[1:]}")

    def match(self):
        dice = self.dice
        names = dice.choices(list(ENTRIES), k=dice.pick(0, 1, 1, 1, 1, 1, 1, 2, 2, 3))
        return {self.field(name): dice.some(ENTRIES[name], 1, 3) for name in names}

    def several(self, make):
        return [make() for _ in range(self.dice.choices([0, 1, 2], [1, 11, 6])[0])]

    def rules(self):
        return self.several(lambda: self.several(lambda: self.several(self.match)))

    def policy(self, name):
        dice = self.dice
        scope = dice.pick("Global", "Namespace", "Namespace", *["WorkloadSelector"] * 3)
        policy = {"name": name, "namespace": dice.pick("shop", "pay"), "scope": scope}
        policy |= {"action": dice.pick("Allow", "Allow", "Deny"), "rules": self.rules()}
        if dice.chance(0.15):
            exception = dice.pick([], [[{"notDestinationPorts": [9090]}]])
            policy |= {"name": PEER_AUTHENTICATION + name, "scope": "WorkloadSelector"}
            policy |= {"action": "Deny", "rules": [[[PLAINTEXT], *exception]]}
        return policy | dice.sparse(dryRun=(0.1, True))

    def listing(self, policies):
        selectors = [key_of(p) for p in policies if p["scope"] == "WorkloadSelector"]
        # Now and then a record also lists a policy that needs no listing.
        others = self.dice.some(map(key_of, policies), 0, 1) if self.dice.chance(0.15) else []
        return self.dice.some(selectors, 1, 3) + others

    def probe(self):
        dice = self.dice
        server, family = dice.choice(SERVERS), dice.pick(0, 0, 1)
        ip, port = PODS[server].ips[family], dice.pick(*[80, 8080, 9090] * 4, CLOSED_PORT)
        outsider = {"from": world_ips(dice.pick(1, 2, 7))[family], "to": ip}
        tunnelled = outsider | {"identity": spiffe(*dice.choice(CLIENTS))}
        return dice.pick(
            {"from": dice.pick("cart", "bank"), "to": ip, "port": port},
            {"from": "cart", "to": VIPS[server][family], "port": 80},
            outsider | {"port": port},
            tunnelled | {"authority": host_port(ip, port)},
            tunnelled | {"authority": dice.pick(host_port(ip, port), f"{server}.example:80")},
        )

    def leave(self, case):
        pass

    def by_family(self, case, action):
        """One policy on the client's IPv4 range, and a first probe over IPv4 through a service."""
        policy = {"name": "family", "namespace": "shop", "scope": "Namespace", "action": action}
        case["policies"] = [p for p in case["policies"] if p["scope"] == "WorkloadSelector"]
        case["policies"].append(policy | {"rules": [[[{"sourceIps": ["10.1.0.0/16"]}]]]})
        case["pods"]["db"]["authorizationPolicies"] = []
        case["pods"]["bank"]["authorizationPolicies"] = self.listing(case["policies"][:-1])
        case["probes"].insert(0, {"from": "cart", "to": VIPS["db"][0], "port": 80})

    def lose_first_syn(self, case):
        self.by_family(case, self.dice.pick("Deny", "Deny", "Deny", "Allow"))
        case["losesFirstSyn"] = True

    def allow_one_family(self, case):
        """The application refuses a connection first, which a proxy may hold against an address."""
        self.by_family(case, "Allow")
        case["probes"].insert(0, case["probes"][0] | {"outage": "db"})

    def hold_flows(self, case, earlier):
        case["earlier"] = earlier
        case["probes"][12:] = [probe | {"held": True} for probe in case["probes"][12:]]

    def change_policies(self, case):
        listed = {key for pod in case["pods"].values() for key in pod["authorizationPolicies"]}
        earlier = [p for p in case["policies"] if key_of(p) in listed or self.dice.chance(0.5)]
        changes = [{"dryRun": True}, {"dryRun": True}, {"rules": self.rules()}, {}]
        earlier = [policy | self.dice.choice(changes) for policy in earlier]
        everyone = {"name": "gone", "namespace": "shop", "scope": "Global", "action": "Allow"}
        self.hold_flows(case, {"policies": [*earlier, everyone | {"rules": [[]]}]})

    def change_records(self, case):
        pods = copy.deepcopy(case["pods"])
        for pod in pods.values():
            pod["authorizationPolicies"] = self.dice.pick([], self.listing(case["policies"]))
        self.hold_flows(case, {"pods": pods})

    def omit_a_policy(self, case):
        name = self.dice.pick("late", PEER_AUTHENTICATION + "late")
        case["pods"]["db"]["authorizationPolicies"].append(f"shop/{name}")
        case["env"] = {"HBONED_WORKLOAD_WAIT": "1s"}

    def spoil_an_entry(self, case):
        name = self.dice.choice(list(UNREADABLE))
        entries = [UNREADABLE[name], *self.dice.some(ENTRIES[name], 0, 1)]
        self.dice.choice(case["policies"])["rules"].append([[{self.field(name): entries}]])

    def case(self):
        dice = self.dice
        policies = [self.policy(f"p{number}") for number in range(dice.randint(2, 5))]
        pods, services = {}, []
        for name in SERVERS:
            ports = {"80": 8080}
            service = {"name": name, "namespace": PODS[name].namespace, "ports": ports}
            service |= {"hostname": f"{name}.example", "vips": [f"/{ip}" for ip in VIPS[name]]}
            services.append(service)
            pods[name] = {"services": {f"{service['namespace']}/{name}.example": ports}}
            pods[name]["authorizationPolicies"] = self.listing(policies)
        tunnel = {"protocol": "PROXY", "port": 9090}
        pods["bank"] |= dice.sparse(applicationTunnel=(0.15, tunnel))
        case = {"pods": pods, "services": services, "policies": policies}
        case["probes"] = [self.probe() for _ in range(24)]
        self.twist(case)
        return case


def generate(seed):
    return Generator(seed).case()
