"""Random variables for SettingsRig. They name no server and no socket but the rig's own."""

from .dice import Dice
from .settings_rig import UNIT_MS

SWITCHES = [
    "ENABLE_PROXY",
    "IPV6_ENABLED",
    "INPOD_PORT_REUSE",
    "ENABLE_ORIG_SRC",
    "LOCALHOST_APP_TUNNEL",
    "UNSTABLE_ENABLE_SOCKS5",
    "ENABLE_RESPONSE_BAGGAGE",
    "XDS_ON_DEMAND",
    "KEEPALIVE_ENABLED",
    "USER_TIMEOUT_ENABLED",
]
# ztunnel starts whatever these hold.
LOOSE_SWITCHES = ["ISTIO_META_DNS_CAPTURE", "TLS12_ENABLED", "AUTHZ_POLICY_INFO_LOGGING"]
DURATIONS = ["KEEPALIVE_TIME", "KEEPALIVE_INTERVAL", "SECRET_TTL", "POOL_UNUSED_RELEASE_TIMEOUT"]
DURATIONS += ["CONNECTION_TERMINATION_DEADLINE"]
UNITS = {"s": "s sec second seconds S", "m": "m min minute minutes", "h": "h hr hour hours H"}
FILTERS = [
    "info",
    "warn",
    "error",
    "off",
    "3",
    "2",
    "0",
    "INFO",
    "access",
    "access=info",
    "access=3",
    "access=warn",
]
TARGETS = [
    "ztunnel",
    "ztunnel::proxy",
    "ztunnel::xds::client",
    "h2",
    "hyper_util",
    "[outbound]",
    "acc",
]
USUAL = {
    "POOL_MAX_STREAMS_PER_CONNECTION": ["0", "0", "1", "250", "65535", "+7", "007"],
    "KEEPALIVE_RETRIES": ["1", "9", "127"],
    "HTTP2_STREAM_WINDOW_SIZE": ["65535", "1048576", "2147483647"],
    "HTTP2_CONNECTION_WINDOW_SIZE": ["65535", "33554432", "2147483647"],
    "HTTP2_FRAME_SIZE": ["16384", "65536", "16777215"],
    "PACKET_MARK": ["1337", "01337"],
    "ZTUNNEL_WORKER_THREADS": [None, None, None, "0", "3", "50%", "0.5%", "100%"],
    "ZTUNNEL_RESOURCE_CPU_LIMIT": ["1", "500m", "2500m", "1.5"],
    "ZTUNNEL_RESOURCE_CPU_REQUEST": ["200m", "3"],
    "ZTUNNEL_CPU_LIMIT": ["1", "12"],
    "TERMINATION_GRACE_PERIOD_SECONDS": ["1", "10", "11", "30"],
    "CLUSTER_ID": ["c1", ""],
    "ISTIO_META_CLUSTER_ID": ["c2", ""],
    "CLUSTER_DOMAIN": ["corp.example", "corp.example."],
    "ISTIO_META_DNS_PROXY_ADDR": ["localhost:15054", "127.0.0.1:53", "[::1]:15053"],
    "LOG_FORMAT": [None, "plain", "json"],
    "FAKE_CA": ["false"],
    "CRL_PATH": [""],
    "XDS_HEADER_X-Team": ["a b", ""],
    "ISTIO_METAJSON_LABELS": ['{"a": "b"}'],
    "PROXY_CONFIG": [
        "",
        '{"concurrency": 3, "proxyMetadata": {}}',
        "proxyMetadata:\n  ISTIO_META_DNS_PROXY_ADDR: localhost:15055\nholdApplication: true",
    ],
}
SWITCH_WORDS = ["True", "TRUE", "1", "yes", "on", "true ", "False", "0", "no", "off", "", "ture"]
ODD_DURATIONS = ["1.5h", "0", "500ms", "2500000us", "1day", "1y", "20y", "2*3", "1m*2", "", "-1s"]
ODD_DURATIONS += ["soon", "5 parsecs"]
ODD_NUMBERS = ["0", "1", "128", "70000", "4294967295", "4294967296", "", "-1", "1e3", "0x10", "4Mi"]
NUMBERS = ["POOL_MAX_STREAMS_PER_CONNECTION", "KEEPALIVE_RETRIES", "HTTP2_FRAME_SIZE"]
ODD_OTHERS = {
    "RUST_LOG": ["", "verbose", "info,", "info, access=off", "access=loud", "a=b=c", "6", "=info"],
    "LOG_FORMAT": ["JSON", "text", ""],
    "ZTUNNEL_WORKER_THREADS": ["", "0%", "101%", "two", "257"],
    "ZTUNNEL_RESOURCE_CPU_LIMIT": ["", "0", "1Gi"],
    "TERMINATION_GRACE_PERIOD_SECONDS": ["", "30s", "+30"],
    "ISTIO_META_DNS_PROXY_ADDR": ["15053", "localhost"],
    "ISTIO_METAJSON_LABELS": ["{", ""],
    "PROXY_CONFIG": ["concurrency: 2", "{", "{}"],
    "PROXY_MODE": ["Shared", "", "dedicated"],
    "COMPLIANCE_POLICY": ["", "fips-140-1", "PQC"],
}


class Generator:
    def __init__(self, seed):
        self.dice = Dice(f"settings {seed}")
        self.seed = seed

    def term(self, unit):
        dice = self.dice
        return f"{dice.randint(2, 8)}{dice.pick('', '', ' ')}{dice.choice(UNITS[unit].split())}"

    def duration(self, name):
        dice = self.dice
        units = sorted(dice.some(UNITS, 1, 2), key=UNIT_MS.get, reverse=True)
        text = dice.pick("", "", " ", "+", " + ").join(map(self.term, units))
        long = [] if name.startswith("KEEPALIVE") else ["1day", "2d", "1w"]
        return dice.pick(*[text] * 6, "90", "60000ms", f" {text} ", *long)

    def log_filter(self):
        dice = self.dice
        directives = dice.some(FILTERS, 1, 2)
        directives += [f"{t}={dice.pick('debug', 'off', '4')}" for t in dice.some(TARGETS, 0, 2)]
        return ",".join(directives)

    def usual(self):
        dice = self.dice
        env = {name: dice.choice(USUAL[name]) for name in dice.some(USUAL, 2, 6)}
        env |= {name: self.duration(name) for name in dice.some(DURATIONS, 0, 2)}
        # The first would leave nothing to probe, and mostly nothing to serve.
        switches = dice.some(SWITCHES[1:] + LOOSE_SWITCHES * 2, 1, 4)
        env |= {name: dice.pick("true", "false") for name in switches}
        return env | dice.sparse(RUST_LOG=(0.4, self.log_filter()))

    def odd(self):
        dice = self.dice
        other = dice.choice(list(ODD_OTHERS))
        names, values = dice.in_turn(
            self.seed,
            [
                (LOOSE_SWITCHES[:2], SWITCH_WORDS),
                (SWITCHES + LOOSE_SWITCHES, SWITCH_WORDS),
                (DURATIONS, ODD_DURATIONS),
                (NUMBERS, ODD_NUMBERS),
                ([other], ODD_OTHERS[other]),
            ],
        )
        return {dice.choice(names): dice.choice(values)}

    def case(self):
        env = self.usual()
        if env.get("XDS_ON_DEMAND") == "true" and self.dice.chance(0.8):
            env["ISTIO_META_DNS_CAPTURE"] = "false"
        # One doubtful value at most, since a refusal hides all else.
        return {"env": env | (self.odd() if self.dice.chance(0.8) else {}), "probes": [{}]}


def generate(seed):
    return Generator(seed).case()
