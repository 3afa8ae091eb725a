"""Random meshes for TrafficRig: few addresses, so that records often collide."""

import copy

from ..netns import host_port
from ..pki import spiffe
from ..xds_records import SCOPES
from .dice import Dice
from .rig import CLOSED_PORT, FAR_IDENTITY, PODS, world_ips

NAMESPACES = ("shop", "pay")
FIRST_VIP, GATEWAY_VIP, UNKNOWN = 11, 17, 24  # numbers of world_ips; workloads come before
ENTRY = "networking.istio.io/WorkloadEntry"
BAGGAGE = "k8s.cluster.name=c9,k8s.namespace.name=claimed,k8s.deployment.name=d,service.name=app"


def key_of(service):
    return f"{service['namespace']}/{service['hostname']}"


class Generator:
    def __init__(self, seed):
        self.dice = Dice(f"mesh {seed}")
        self.network = self.dice.pick("", "", "east")
        self.workloads = []
        self.services = []

    def addresses(self, number):
        ipv4, ipv6 = world_ips(number)
        return self.dice.pick([ipv4], [ipv4], [ipv6], [ipv4, ipv6], [ipv6, ipv4])

    def traits(self, name):
        """What pods and other workloads have alike."""
        dice = self.dice
        place = {"region": dice.pick("r1", "r1", "r2"), "zone": dice.pick("z1", "z2", "")}
        return {"network": self.network} | dice.sparse(
            locality=(0.6, place | {"subzone": dice.pick("s1", "")}),
            clusterId=(0.3, dice.pick("c1", "c2")),
            workloadName=(0.7, f"{name}-set"),
            workloadType=(0.3, dice.pick("cronjob", "pod", "job")),
            canonicalName=(0.6, f"{name}-app"),
            canonicalRevision=(0.5, dice.pick("v1", "latest")),
            status=(0.12, "Unhealthy"),
            capacity=(0.15, dice.pick(0, 1, 2)),
        )

    def add_workload(self, name, ips, **fixed):
        dice = self.dice
        namespace = fixed.get("namespace") or dice.choice(NAMESPACES)
        kind = dice.pick("/Pod", "/Pod", "/Pod", ENTRY)
        record = {"uid": f"Kubernetes/{kind}/{namespace}/{name}", "name": name}
        record |= {"namespace": namespace, "workloadIps": ips, **self.traits(name)}
        record["protocol"] = dice.pick("HBONE", "HBONE", "TCP")
        record |= dice.sparse(
            serviceAccount=(0.9, name),
            node=(0.6, dice.pick("n1", "n2")),
            trustDomain=(0.05, "other.example"),
            networkMode=(0.06, "HostNetwork"),
            presents=(0.06, "alias"),
        )
        self.workloads.append(record | fixed)
        return self.workloads[-1]

    def add_twin(self):
        """A second record at an address: a pod that has gone, or an entry that names a pod's IP."""
        dice = self.dice
        first = dice.choice(self.workloads)
        twin = self.add_workload(f"twin{len(self.workloads)}", list(first["workloadIps"]))
        if dice.chance(0.6):
            first["status"] = "Unhealthy"
            twin |= {"protocol": first["protocol"], "status": "Healthy"}
            twin["uid"] = first["uid"].replace(first["name"], dice.pick("a", "z") + twin["name"])
        else:  # two live pods never have one address, so nothing says which should win
            is_pod = "//Pod/" in first["uid"]
            twin["uid"] = f"Kubernetes/{ENTRY if is_pod else '/Pod'}/twins/{twin['name']}"

    def balancer(self):
        dice = self.dice
        mode = dice.pick("Standard", "Strict", "Failover", "Failover", "Passthrough")
        scopes = dice.some(SCOPES[1:], 1, 3) if mode in ("Strict", "Failover") else []
        policy = dice.pick("OnlyHealthy", "OnlyHealthy", "AllowAll")
        return {"mode": mode, "routingPreferences": scopes, "healthPolicy": policy}

    def add_service(self, name, vips, ports, endpoints, **fixed):
        dice = self.dice
        namespace = fixed.get("namespace") or dice.choice(NAMESPACES)
        service = {"name": name, "namespace": namespace, "hostname": f"{name}.example"}
        service |= {"vips": [f"{self.network}/{ip}" for ip in vips], "ports": ports}
        names = dice.some([FAR_IDENTITY, spiffe("alias", "shop"), spiffe("alias", "pay")], 1, 3)
        service |= dice.sparse(
            loadBalancer=(0.4, self.balancer()),
            subjectAltNames=(0.5, names),
            ipFamilies=(0.3, dice.pick("IPv4", "IPv6", "Dual")),
            visibility=(0.1, "Namespace"),
        )
        self.services.append(service := service | fixed)
        for endpoint in endpoints:
            own = {port: target or dice.pick(8080, 9090) for port, target in ports.items()}
            own = dice.pick(own, own, own, own, {}, {"80": 9090} if "80" in ports else {})
            endpoint.setdefault("services", {})[key_of(service)] = own
        return service

    def add_gateways(self, pods):
        """Returns ways to name a waypoint or a network gateway, of which a few lead nowhere."""
        dice = self.dice
        instances = [
            self.add_workload(f"gate{number}", self.addresses(number), protocol="HBONE")
            for number in range(8, dice.randint(9, 10))
        ]
        instances += [pods["bank"]] if dice.chance(0.25) else []
        ports = {"15008": dice.pick(15008, 15008, 15008, 15009)}
        service = self.add_service("gate", self.addresses(GATEWAY_VIP), ports, instances)
        if dice.chance(0.25):
            service["loadBalancer"] = self.balancer() | {"mode": "Passthrough"}
        places = [key_of(service)] * 5 + service["vips"]
        places += [f"{self.network}/{instances[0]['workloadIps'][0]}"] * 2
        places += [f"{self.network}/{PODS['bank'].ips[0]}", "shop/missing.example"]
        return [{"destination": place, "hboneMtlsPort": 15008} for place in places]

    def add_plain_service(self, number, candidates, gateways):
        dice = self.dice
        endpoints = dice.some(candidates, 0 if dice.chance(0.1) else 1, 3)
        vips, fixed = self.addresses(FIRST_VIP + number), {}
        last = self.services[-1]
        if dice.chance(0.2) and endpoints and endpoints[0].get("workloadIps"):
            vips = endpoints[0]["workloadIps"]  # a ServiceEntry at its endpoint's address
        elif dice.chance(0.2) and last["name"] != "gate":
            # Two namespaces define one address or one hostname, each in its own way.
            fixed["namespace"] = NAMESPACES[last["namespace"] == NAMESPACES[0]]
            fixed |= dice.sparse(canonical=(0.5, True), hostname=(0.5, last["hostname"]))
            vips = [vip.split("/")[1] for vip in last["vips"]] if dice.chance(0.7) else vips
        ranges = dice.pick("10.9.0.16/28", "10.9.0.24/30", "10.9.0.0/24", "fd00:9::/64")
        weighted = [{"destination": dice.choice(gateways), "weight": dice.pick(0, 1)} for _ in "ab"]
        fixed |= dice.sparse(
            waypoint=(0.25, dice.choice(gateways)),
            weightedWaypoints=(0.08, weighted),
            cidrVips=(0.12, [{"network": self.network, "cidr": ranges}]),
        )
        ports = {"80": dice.pick(8080, 8080, 80, 0)} | dice.sparse(**{"9090": (0.3, 9090)})
        self.add_service(f"s{number}", vips, ports, endpoints, **fixed)

    def outbound_probes(self):
        dice = self.dice
        targets = [(vip.split("/")[1], 80) for s in self.services[1:] for vip in s["vips"]]
        targets += [(ip, dice.pick(9090, 8080)) for ip, _ in dice.some(targets, 1, 2)]
        ips = sorted({ip for record in self.workloads for ip in record["workloadIps"]})
        targets += [(ip, dice.pick(80, 8080)) for ip in ips]
        targets += [(dice.choice(PODS[name].ips), 8080) for name in ("db", "bank")]
        targets += [(dice.choice(world_ips(UNKNOWN)), dice.pick(80, 80, CLOSED_PORT))]
        return [{"from": dice.pick("cart", "bank"), "to": ip, "port": port} for ip, port in targets]

    def inbound_probe(self):
        dice = self.dice
        family = dice.pick(0, 0, 1)
        ips = PODS[dice.pick("db", "bank")].ips
        probe = {"from": world_ips(dice.pick(1, 2, 8, UNKNOWN))[family], "to": ips[family]}
        if dice.chance(0.2):
            return probe | {"port": dice.pick(8080, 9090, CLOSED_PORT, 15001)}
        service = dice.choice(self.services)
        others = [vip.split("/")[1] for vip in service["vips"]] + world_ips(dice.randint(1, 3))
        host = dice.pick(probe["to"], probe["to"], dice.choice(ips), dice.choice(others))
        port = dice.pick(80, 8080, 8080, 9090, 9090, CLOSED_PORT, 15006)
        authority = dice.pick(host_port(host, port), host_port(host, port), None)
        headers = dice.sparse(
            baggage=(0.5, BAGGAGE),
            forwarded=(0.4, f'for="10.9.0.1:1";host={service["hostname"]}'),
            **{"x-forwarded-network": (0.2, dice.pick("east", "west"))},
        )
        authority = authority or f"{service['hostname']}:{dice.pick(80, 80, 9090)}"
        return probe | {
            "authority": authority,
            "identity": spiffe("w1", "shop"),
            "headers": headers,
        }

    def earlier(self, case):
        """The mesh before some records came, went or changed."""
        dice = self.dice
        workloads, services = copy.deepcopy([case["workloads"], case["services"]])
        for record in dice.some(workloads, 1, 3):
            record |= dice.pick(
                {"status": dice.pick("Healthy", "Unhealthy")},
                {"workloadIps": self.addresses(dice.randint(1, 7))},
                {"services": {key_of(dice.choice(services)): {"80": 9090}}},
                {"uid": record["uid"] + "-gone"},
            )
        for record in dice.some(services, 0, 2):
            record |= dice.pick(
                {"vips": [f"{self.network}/{world_ips(UNKNOWN)[0]}"]},
                {"ports": {"80": 9090}},
                {"loadBalancer": self.balancer()},
                {"hostname": "gone." + record["hostname"]},
            )
        return {"workloads": workloads, "services": services}

    def case(self):
        dice = self.dice
        pods = {name: self.traits(name) for name in PODS}
        for number in range(1, dice.randint(4, 6)):
            self.add_workload(f"w{number}", self.addresses(number))
        for _ in range(dice.pick(0, 1, 1, 2)):
            self.add_twin()
        candidates = [*self.workloads, pods["db"], pods["bank"]]
        gateways = self.add_gateways(pods)
        for record in candidates:
            record |= dice.sparse(waypoint=(0.15, dice.choice(gateways)))
        if dice.chance(0.35):
            # The application of `bank` cannot play a network gateway.
            unfit = [f"{self.network}/{PODS['bank'].ips[0]}"]
            if "services" in pods["bank"]:
                unfit += [key_of(self.services[0]), *self.services[0]["vips"]]
            gateway = dice.choice([one for one in gateways if one["destination"] not in unfit])
            far = {"network": "west", **dice.sparse(networkGateway=(0.9, gateway))}
            candidates += [self.add_workload("far", dice.pick([], self.addresses(7)), **far)] * 2
        for number in range(dice.randint(3, 5)):
            self.add_plain_service(number, candidates, gateways)
        tunnel = {"protocol": dice.pick("PROXY", "PROXY", "NONE")}
        tunnel |= dice.sparse(port=(0.7, 15088))
        pods["bank"] |= dice.sparse(applicationTunnel=(0.25, tunnel))
        # Retries would hide which endpoint was drawn. The policies' cases leave them on.
        env = {"HBONED_RETRIES": "false", **dice.sparse(NETWORK=(0.7, self.network))}
        env |= dice.sparse(ENABLE_RESPONSE_BAGGAGE=(0.1, "false"), ENABLE_ORIG_SRC=(0.1, "false"))
        case = {"env": env, "pods": pods, "workloads": self.workloads, "services": self.services}
        case |= dice.sparse(servicesFirst=(0.5, True), earlier=(0.3, self.earlier(case)))
        probes = self.outbound_probes() + [self.inbound_probe() for _ in range(8)]
        return case | {"probes": probes}


def generate(seed):
    return Generator(seed).case()
