"""Known differences in how variables are read."""

import re

from ..compare import Known
from ..settings import DURATIONS, LOOSE_SWITCHES
from ..settings_rig import STOPS

SETTINGS = Known()
MIB = 1 << 20
TEN_YEARS_MS = 3650 * 86_400_000
# The least and the most, as docs/configuration.md gives them. Durations are in milliseconds.
RANGES = {
    "KEEPALIVE_TIME": (1000, 32_767_000),
    "KEEPALIVE_INTERVAL": (1000, 32_767_000),
    "KEEPALIVE_RETRIES": (1, 127),
    "SECRET_TTL": (1000, TEN_YEARS_MS),
    "POOL_UNUSED_RELEASE_TIMEOUT": (0, TEN_YEARS_MS),
    "CONNECTION_TERMINATION_DEADLINE": (0, TEN_YEARS_MS),
    "POOL_MAX_STREAMS_PER_CONNECTION": (1, 65535),
    "HTTP2_FRAME_SIZE": (16384, 16 * MIB - 1),
    "ZTUNNEL_WORKER_THREADS": (0, 256),
}
TEXTS = ("CLUSTER_ID", "ISTIO_META_CLUSTER_ID", "XDS_HEADER_X-Team")  # which may be empty
LEVEL = "off|error|warn|info|debug|trace|[0-5]"


def _variables(case):
    return [(name, text) for name, text in case["env"].items() if text is not None]


@SETTINGS.predicate("Stream windows")
def the_default_window_is_larger(found):
    is_default = (
        found.aspect == "HTTP2_STREAM_WINDOW_SIZE" and found.aspect not in found.case["env"]
    )
    return is_default and (found.ours, found.theirs) == ({8 * MIB}, {4 * MIB})


@SETTINGS.predicate("A `COMPLIANCE_POLICY` other than `pqc`")
def a_demand_for_compliance_is_not_dropped(found):
    is_unknown = found.case["env"].get("COMPLIANCE_POLICY", "") not in ("", "pqc")
    return is_unknown and found.ours == {STOPS} and "COMPLIANCE" in found.all_ours["_complaint"]


@SETTINGS.amendment("A switch as `True`, `1`, `yes` or `on`; `LOG_FORMAT=JSON`")
def words_mean_what_they_say(case, _found):
    for name, text in _variables(case):
        if name in LOOSE_SWITCHES and text.strip().lower() in ("true", "1", "yes", "on"):
            case["env"][name] = "true"
        elif name == "LOG_FORMAT":
            case["env"][name] = text.lower()


@SETTINGS.amendment("A number or duration out of range")
def ranges_are_kept(case, found):
    for name, text in _variables(case):
        if name not in RANGES or not (name in DURATIONS or text.isdigit()):
            continue
        least, most = RANGES[name]
        (value,) = found.all_theirs.get(name, {least}) if name in DURATIONS else {int(text)}
        if value > most:
            case["env"][name] = f"{most}ms" if name in DURATIONS else str(most)
        elif value < least:
            case["env"][name] = "1" if name.startswith("POOL_MAX") else None


@SETTINGS.amendment("An empty number, switch or duration; a CPU quantity of 0")
def nothing_is_unset(case, _found):
    for name, text in _variables(case):
        if (not text and name not in TEXTS) or ("_CPU_" in name and text == "0"):
            case["env"][name] = None


@SETTINGS.amendment("A duration such as `1.5h`")
def fractions_are_worked_out(case, _found):
    for name, text in _variables(case):
        if name in DURATIONS and re.fullmatch(r"\d+\.\d+h", text):
            case["env"][name] = f"{float(text[:-1]) * 3600:.0f}s"


@SETTINGS.amendment("Blanks, empty parts or an unknown word in `RUST_LOG`")
def only_directives_count(case, _found):
    if text := case["env"].get("RUST_LOG"):
        directive = re.compile(f"{LEVEL}|access|.*=.*", re.IGNORECASE)
        kept = filter(directive.fullmatch, re.split("[ ,]", text))
        case["env"]["RUST_LOG"] = ",".join(kept) or "info"


@SETTINGS.amendment("`PROXY_CONFIG` without `proxyMetadata`")
def metadata_is_optional(case, _found):
    text = case["env"].get("PROXY_CONFIG")
    if text and "proxyMetadata" not in text:
        case["env"]["PROXY_CONFIG"] = f"{text.removeprefix('{}')}\nproxyMetadata: {{}}"
