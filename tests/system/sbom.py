"""Reads the bill of materials of an unpacked package or image."""

import json
import os
import re

PATH = "usr/share/hboned/sbom.cdx.json"


def read(root):
    return json.loads((root / PATH).read_text())


def digest_of(component):
    return {row["alg"]: row["content"] for row in component["hashes"]}["SHA-256"]


def files_of(component, inclusion=None):
    return {
        file["name"]: digest_of(file)
        for file in component.get("components", [])
        if inclusion in (None, file["properties"][0]["value"])
    }


def files(bill, inclusion):
    """The digest of each file that is included in this way, by its name."""
    return dict(row for part in bill["components"] for row in files_of(part, inclusion).items())


def owner(bill, pattern):
    """The one component that has a file with such a name."""
    (found,) = [
        part
        for part in bill["components"]
        if any(re.search(pattern, name) for name in files_of(part))
    ]
    return found


def assert_names_the_tls_library(bill, printed_version):
    library = owner(bill, r"lib(ssl|crypto)\.")
    name = library["name"] if "BORINGSSL" in os.environ else "BoringSSL"
    assert f"\n{name} {library.get('version', 'unnamed')} (API " in printed_version
    assert library["purl"].startswith("pkg:generic/" if "BORINGSSL" in os.environ else "pkg:deb/")
