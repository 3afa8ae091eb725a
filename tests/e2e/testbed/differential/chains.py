"""Random certificates for ChainRig.

A case has a sound hierarchy, a twist that real deployments meet, and peers of which each has at
most one oddity. With two, a refusal that is right could cover for one that is missing.
"""

from ..istiod import HOSTNAME
from ..netns import host_port
from ..pki import spiffe
from .certificates import serial_of
from .chain_rig import PEER
from .dice import Dice
from .rig import PODS, world_ips

EXPIRED, NOT_YET = [-30, -1], [1, 30]
SERVERS, CLIENTS = 12, 24
ODD_ACCOUNTS = ["peer?x", "peer#x", "pe%65r", "*", "..", ".", "", "peer/", "x.partner.example:1"]
ODD_ACCOUNTS += ["pe er", "pe@r", "peer\0x", "pëer", "Peer", "pe_e-r.1", "p" * 253]
ODD_URIS = [[spiffe(account, "shop")] for account in ODD_ACCOUNTS]
ODD_URIS += [[spiffe("peer", namespace)] for namespace in ("..", "*", "")]
ODD_URIS += [
    [spiffe("peer", "shop", domain)]
    for domain in ("other.example", "Cluster.local", "cluster.local:1", "a@cluster.local", "")
]
ODD_URIS += [[], [PEER.replace("spiffe", "SPIFFE")], ["spiffe://cluster.local/peer"]]
ODD_URIS += [
    [PEER, spiffe("admin", "shop")],
    [spiffe("admin", "shop"), PEER],
    [spiffe("peer", "shop", "other.example"), PEER],
    ["https://example.com/", PEER],
]
SHARED_ODDITIES = [
    {"days": EXPIRED},
    {"days": NOT_YET},
    {"strange": True},
    {"strange": False},
    {"ca": None},
    {"keyUsage": []},
    *({"usages": names} for names in (["server"], ["client"], ["code"], ["any"])),
    {"signer": "p256 forger"},
    {"bare": True},
    *({"key": f"{kind} odd"} for kind in ("rsa1024", "p521", "ed25519", "p384", "rsa")),
]
LEAF_ODDITIES = SHARED_ODDITIES + [
    {"ca": True},
    {"usages": []},
    {"keyUsage": ["key_encipherment"]},
    {"keyUsage": ["digital_signature", "key_cert_sign"]},
    {"keyUsage": ["digital_signature", "crl_sign"]},
    {"dnsNames": ["peer.shop.svc"]},
    {"subject": "peer"},
]
ISSUER_ODDITIES = SHARED_ODDITIES + [
    {"ca": False},
    {"pathLength": 0},
    {"keyUsage": ["digital_signature"]},
    {"usages": ["server", "client"]},
    *(
        {kind: [name]}
        for kind in ("permits", "excludes")
        for name in ("URI:cluster.local", "URI:.local", "URI:.partner.example", "DNS:example.com")
    ),
]
SIGNATURES = {
    "p256": ["sha1", "sha384", "sha512"],
    "p384": ["sha1", "sha384", "sha512"],
    "rsa": ["sha1", "sha384", "sha512", "pss sha1", "pss sha1", "pss sha256"],
}


def signed_by(issuer, **spec):
    inherited = {"bare": True} if issuer.get("bare") else {}
    return {"issuer": issuer["subject"], "signer": issuer["key"], **inherited, **spec}


def root(name, key, **more):
    return {"subject": name, "key": key, "issuer": name, "signer": key, **more}


class Generator:
    def __init__(self, seed):
        dice = self.dice = Dice(f"chains {seed}")
        self.twist = dice.in_turn(
            seed,
            [self.leave, self.add_namesake_root, self.add_reissued_root, self.leave_a_leftover]
            + [self.revoke, self.add_namesake_for_istiod, self.slow_the_ca, self.cross_sign]
            + [self.spoil_istiod, self.trust_an_intermediate, self.spoil_a_root, self.spoil_a_list],
        )
        namesakes = (self.add_namesake_root, self.add_namesake_for_istiod)
        style = dice.sparse(bare=(0.9 if self.twist in namesakes else 0.3, True))
        self.root = root("root", f"{dice.pick('p256', 'p384', 'rsa')} root", **style)
        self.ladder = []  # the CA's intermediates, its own first
        needs_one = (self.leave_a_leftover, self.trust_an_intermediate)
        for depth in range(dice.randint(self.twist in needs_one, 2)):
            key = f"{dice.pick('p256', 'rsa')} ca{depth}"
            self.ladder.insert(0, signed_by(self.issuer, subject=f"ca{depth}", key=key))
        self.others = []  # further issuers whose leaves a peer may hold, each with its chain

    @property
    def issuer(self):
        return [*self.ladder, self.root][0]

    def leaf(self, issuer, **more):
        serial = self.dice.randrange(1, 1 << 60)
        return signed_by(issuer, key="p256 leaf", uris=[PEER], serial=serial) | more

    def below(self, issuer, ladder, oddity=(), **leaf):
        """A chain through an intermediate of the peer's own."""
        own = signed_by(issuer, subject="branch", key="p256 branch") | dict(oddity)
        return [self.leaf(own, **leaf), own, *ladder]

    def odd_signature(self, issuer, ladder):
        kind = self.dice.pick("rsa", "rsa", "p256", "p384")
        signature = self.dice.choice(SIGNATURES[kind])
        return self.below(issuer, ladder, {"key": f"{kind} branch"}, signature=signature)

    def deep(self, issuer, ladder):
        limit = self.dice.sparse(pathLength=(0.5, self.dice.pick(0, 1, 2)))
        for depth in range(self.dice.pick(2, 2, 3) if limit else self.dice.pick(4, 7)):
            issuer = signed_by(issuer, subject=f"deep{depth}", key=f"p256 deep{depth}", **limit)
            ladder, limit = [issuer, *ladder], {}
        return [self.leaf(issuer), *ladder]

    def cluttered(self, issuer, ladder):
        """Holds a good path, unless an intermediate goes missing."""
        dice = self.dice
        leaf, own, *rest = self.below(issuer, ladder)
        clutter = dice.pick(
            [own | {"days": EXPIRED}, own],
            [own | {"days": NOT_YET}, own],
            [own | {"key": "p256 namesake"}, own],
            [own | {"issuer": "elsewhere", "signer": "p256 elsewhere"}, own],
            [root("elsewhere", "p256 elsewhere"), own],
            [own, own],
            [own, self.root],
            [],
        )
        return [leaf, *dice.pick(clutter + rest, dice.some(clutter + rest, 9, 9))]

    def peer_chain(self):
        dice = self.dice
        if dice.chance(0.1 * len(self.others) + 0.1 * bool(self.others)):
            issuer, ladder = dice.choice(self.others)
            return [self.leaf(issuer), *ladder]
        issuer, ladder = self.issuer, self.ladder
        partner = {"permits": ["URI:.partner.example"]}
        disguised = [spiffe("x.partner.example:1", "shop")]
        makers = [
            (2, lambda: [self.leaf(issuer), *ladder]),
            (6, lambda: [self.leaf(issuer, uris=dice.choice(ODD_URIS)), *ladder]),
            (5, lambda: [self.leaf(issuer, **dice.choice(LEAF_ODDITIES)), *ladder]),
            (5, lambda: self.below(issuer, ladder, dice.choice(ISSUER_ODDITIES))),
            (0.5, lambda: self.below(issuer, ladder, partner, uris=disguised)),
            (2, lambda: self.odd_signature(issuer, ladder)),
            (1, lambda: self.deep(issuer, ladder)),
            (3, lambda: self.cluttered(issuer, ladder)),
            (0.5, lambda: [self.leaf(root("root", "p256 forger"))]),
        ]
        return dice.choices([make for _, make in makers], [weight for weight, _ in makers])[0]()

    def beside(self, bundle, extra):
        bundle.insert(self.dice.pick(0, 0, 0, len(bundle)), extra)

    def leave(self, case):
        pass

    def add_namesake_root(self, case):
        """Istio's own tools give each new root the old one's name, and no key identifiers."""
        namesake = self.root | {"key": "p256 next", "signer": "p256 next"}
        self.beside(case["roots"], namesake)
        self.others.append((namesake, []))

    def add_namesake_for_istiod(self, case):
        self.beside(case["istiodRoots"], self.root | {"key": "p256 next", "signer": "p256 next"})

    def add_reissued_root(self, case):
        for bundle in ("roots", "istiodRoots"):
            self.beside(
                case[bundle], self.root | {"days": self.dice.pick(NOT_YET, NOT_YET, EXPIRED)}
            )

    def leave_a_leftover(self, case):
        leftover = self.dice.choice(self.ladder) | {"days": EXPIRED}
        for chain in (case["own"], case["istiod"]):
            chain.insert(self.dice.randint(1, len(chain)), leftover)
        self.others.append((self.issuer, case["own"][1:]))

    def cross_sign(self, case):
        """A new root, which the old one vouches for, and perhaps the other way round."""
        new = root("new root", "p256 next")
        vouched = signed_by(self.root, subject=new["subject"], key=new["key"])
        back = signed_by(new, subject="root", key=self.root["key"])
        self.others += [(new, [vouched]), (new, [new, back, vouched]), (new, [new])]

    def trust_an_intermediate(self, case):
        case["roots"] = [self.ladder[-1]]
        self.others += [(self.root, []), (self.issuer, self.ladder[:-1])]

    def spoil_a_root(self, case):
        """Further roots, under which only peers are."""
        for number, oddity in enumerate(self.dice.some(ISSUER_ODDITIES, 5, 5)):
            further = root(f"root{number}", oddity.get("key", "p256 further")) | oddity
            self.beside(case["roots"], further)
            self.others.append((further, []))

    def spoil_istiod(self, case):
        names = [{"dnsNames": [name]} for name in ("*.istio-system.svc", "*.svc", "other.svc")]
        # The stand-in's own TLS library has to accept the key.
        oddities = [odd for odd in LEAF_ODDITIES if not {"key", "keyUsage"} & odd.keys()]
        case["istiod"][0] |= self.dice.choice(oddities + names * 2)

    def slow_the_ca(self, case):
        case["caDelay"] = 11

    def revoke(self, case):
        branch = signed_by(self.issuer, subject="fallen", key="p256 fallen")
        self.others.append((branch, [branch, *self.ladder]))
        case["lists"] = [signed_by(self.issuer, revokes=[serial_of(branch)])]

    def spoil_a_list(self, case):
        self.revoke(case)
        case["lists"][0] |= self.dice.pick(
            {"days": EXPIRED}, {"days": NOT_YET}, {"signer": "p256 forger"}, {"issuer": "elsewhere"}
        )

    def probes(self):
        db = PODS["db"].ips[0]
        inbound = {"from": world_ips(1)[0], "to": db, "authority": host_port(db, 8080)}
        outbound = [
            {"from": "cart", "to": world_ips(number)[0], "port": 8080}
            for number in range(1, SERVERS + 1)
        ]
        peers = [probe | {"chain": self.peer_chain()} for probe in outbound + [inbound] * CLIENTS]
        return [{"from": "cart", "to": db, "port": 8080}, *peers]

    def case(self):
        istiod = signed_by(self.issuer, key="p256 istiod", dnsNames=[HOSTNAME])
        case = {"roots": [self.root], "own": [signed_by(self.issuer), *self.ladder]}
        case |= {"istiodRoots": [self.root], "istiod": [istiod, *self.ladder]}
        self.twist(case)
        case["probes"] = self.probes()
        for listed in case.get("lists", []):
            leaves = [probe["chain"][0] for probe in case["probes"][1:]]
            listed["revokes"] += map(serial_of, self.dice.some(leaves, 6, 6))
        return case


def generate(seed):
    return Generator(seed).case()
