"""Prints the CycloneDX bill of materials of a program. Runs on the Debian that built it."""

import argparse
import hashlib
import json
import os
import time
import uuid
from pathlib import Path

import licences
import linked_files
import origins
from origins import Component


def hashes(path: Path) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": hashlib.sha256(path.read_bytes()).hexdigest()}]


def components(program: Path, files: dict[Path, str]) -> list[Component]:
    """One for each origin of these files. Each file comes with how it is included."""
    found: dict[str, Component] = {}
    for path, inclusion in sorted(files.items()):
        origin = {key: value for key, value in origins.of_file(path, program).items() if value}
        kind = "data" if path.suffix == ".crt" else "library"
        fresh = {"type": kind, "bom-ref": origin["purl"], **origin, "components": []}
        found.setdefault(origin["purl"], fresh)["components"].append(
            {
                "type": "file",
                # Where an archive lay says nothing about the program.
                "name": path.name if inclusion == "compiled-in" else str(path),
                "hashes": hashes(path),
                "properties": [{"name": "hboned:inclusion", "value": inclusion}],
            }
        )
    return [found[url] for url in sorted(found)]


def document(program: Path, version: str, parts: list[Component]) -> dict[str, object]:
    url = origins.package_url("generic", "hboned", version)
    metadata: dict[str, object] = {
        "lifecycles": [{"phase": "build"}],
        "component": {
            "type": "application",
            "bom-ref": url,
            "name": "hboned",
            "version": version,
            "purl": url,
            "licenses": licences.of_copyright_file(Path(__file__).parents[1] / "debian/copyright"),
            "hashes": hashes(program),
        },
    }
    # Neither the clock nor chance has a part in it, so that two builds are equal.
    if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
        metadata["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(int(epoch)))
    content = {
        "metadata": metadata,
        "components": [origins.operating_system(), *parts],
        "dependencies": [{"ref": url, "dependsOn": [part["bom-ref"] for part in parts]}],
    }
    serial = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(content)).urn
    header = {"bomFormat": "CycloneDX", "specVersion": "1.5", "serialNumber": serial, "version": 1}
    return header | content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="as it is shipped")
    parser.add_argument("link_map", type=Path, help="which the linker wrote for it")
    parser.add_argument("version")
    parser.add_argument("shipped", type=Path, nargs="*", help="this machine's files that go along")
    arguments = parser.parse_args()

    files = dict.fromkeys(linked_files.compiled_in(arguments.link_map), "compiled-in")
    files |= dict.fromkeys(linked_files.shared_libraries(arguments.program), "external")
    files |= dict.fromkeys(arguments.shipped, "shipped")
    parts = components(arguments.program, files)
    print(json.dumps(document(arguments.program, arguments.version, parts), indent=2))


if __name__ == "__main__":
    main()
