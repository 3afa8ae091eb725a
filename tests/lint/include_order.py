"""Checks that the includes of a source tree point only down the list of layers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top, as in docs/architecture.md. Files beside the folders (main.c) stand above all.
LAYERS = """
    cli capture handover admin source grpc proxy flow dns tunnel h2 tls identity telemetry pod mesh
    process io settings json log base
""".split()
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^">]+)')


def faults(root: Path) -> Iterator[str]:
    for path in sorted(root.glob("*/**/*.[ch]")):
        layer = path.relative_to(root).parts[0]
        if layer not in LAYERS:
            yield f"{path}: {layer}/ is not in the list of layers"
            continue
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
