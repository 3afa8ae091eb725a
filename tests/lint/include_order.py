"""Checks that the includes of a source tree point only down the list of layers, and that the
layers which only decide stay apart from sockets, timers and the global settings."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top, as in docs/architecture.md. Files beside the folders (main.c) stand above all.
LAYERS = [
    *("cli", "keeper", "carrier", "capture", "handover", "mirror", "admin", "source", "grpc"),
    *("proxy", "flow", "dns", "tunnel", "h2", "tls", "identity", "telemetry", "pod", "mesh"),
    *("process", "io", "settings", "json", "log", "base"),
]
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^">]+)')

PURE = {"mesh", "h2", "tls"}
# Nor may they reach these through another header, which would put the names in scope.
IMPURE_HEADER = re.compile(r"(io|process|settings)/|(ev|poll|sys/epoll|sys/timerfd)\.h")
# <sys/socket.h> comes with the address types, so its calls are told by name.
IMPURE_CALL = re.compile(
    r"(?<![\w>.])(socket|socketpair|connect|accept4?|bind|listen|send(to|msg)?|recv(from|msg)?"
    r"|[gs]etsockopt|shutdown|timer_create|setitimer|alarm|u?sleep|nanosleep|getenv)\("
)
COMMENT_OR_TEXT = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)


def reached(root: Path, path: Path, seen: set[str]) -> set[str]:
    """Adds to `seen` the headers that `path` includes, at any depth."""
    for match in INCLUDE.finditer(path.read_text()):
        name = match[2]
        if name not in seen:
            seen.add(name)
            if (root / name).is_file():
                reached(root, root / name, seen)
    return seen


def impurities(root: Path, path: Path) -> Iterator[str]:
    yield from sorted(filter(IMPURE_HEADER.match, reached(root, path, set())))
    code = COMMENT_OR_TEXT.sub("", path.read_text())
    yield from (f"{match[1]}()" for match in IMPURE_CALL.finditer(code))


def faults(root: Path) -> Iterator[str]:
    for path in sorted(root.glob("*/**/*.[ch]")):
        layer = path.relative_to(root).parts[0]
        if layer not in LAYERS:
            yield f"{path}: {layer}/ is not in the list of layers"
            continue
        if layer in PURE:
            yield from (f"{path}: {layer}/ must not use {use}" for use in impurities(root, path))
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            bracket, name = match.groups()
            target = name.split("/")[0]
            if ".." in name or (bracket == '"' and target not in LAYERS):
                yield f"{path}:{number}: write {name} as LAYER/FILE"
            elif target in LAYERS[: LAYERS.index(layer)]:
                yield f"{path}:{number}: {layer}/ includes {name}, which is above it"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
