"""What went into a program, as the linker and the loader tell it."""

import re
import subprocess
from pathlib import Path


def output_of(*command: str | Path) -> str:
    """With no variables, since a locale or a preloaded library would change the answer."""
    return subprocess.check_output(command, env={"PATH": "/usr/bin:/bin"}, text=True)


def shared_libraries(program: Path) -> set[Path]:
    """Those that it names, those that they name, and the loader."""
    listing = output_of("ldd", program)
    if "not found" in listing:
        raise SystemExit(f"{program} lacks a library:\n{listing}")
    return {Path(name) for name in re.findall(r"(\S*/\S+) \(0x", listing)}


def compiled_in(link_map: Path) -> set[Path]:
    """Objects, and archives of which a member was used, but for our own beside the map."""
    text = link_map.read_text()
    archives = re.findall(r"^(\S+\.a)\(", text, re.M)
    objects = re.findall(r"^LOAD (\S+\.o)$", text, re.M)
    if not objects:
        raise SystemExit(f"{link_map} is not a map by GNU ld")
    ours = link_map.resolve().parent
    return {path for path in map(Path, archives + objects) if ours not in path.resolve().parents}
