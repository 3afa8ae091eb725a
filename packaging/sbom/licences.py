"""Licences as their owners declare them, in CycloneDX's form. None is guessed."""

import re
from pathlib import Path

Licences = list[dict[str, object]]

# Debian's short names, in lower case, and how SPDX spells the same.
SPDX_WORDS = {
    "and": "AND",
    "or": "OR",
    "apache-2.0": "Apache-2.0",
    "bsd-2-clause": "BSD-2-Clause",
    "bsd-3-clause": "BSD-3-Clause",
    "expat": "MIT",
    "gpl-2+": "GPL-2.0-or-later",
    "isc": "ISC",
    "lgpl-2.1": "LGPL-2.1-only",
    "lgpl-2.1+": "LGPL-2.1-or-later",
    "mit": "MIT",
    "mpl-2.0": "MPL-2.0",
    "zlib": "Zlib",
}


def of_copyright_file(path: Path) -> Licences:
    """The first licence for upstream's files, which is the general one. Free prose gives none."""
    for paragraph in path.read_text(encoding="utf-8", errors="replace").split("\n\n"):
        files = re.search(r"^Files:\s+(\S+)", paragraph, re.M)
        licence = re.search(r"^License: *(\S.*)", paragraph, re.M)
        if files and licence and not files[1].startswith("debian/"):
            words = licence[1].lower().split()
            if all(word in SPDX_WORDS for word in words):
                return [{"expression": " ".join(SPDX_WORDS[word] for word in words)}]
            return [{"license": {"name": licence[1].strip()}}]
    return []


def of_headers(folder: Path) -> Licences:
    """All that a library's headers name in SPDX tags."""
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in folder.glob("*.h")]
    tags = re.findall(r"SPDX-License-Identifier: *([\w.+() -]*[\w+)])", "\n".join(texts))
    terms = [f"({tag})" if " " in tag else tag for tag in sorted(set(tags))]
    return [{"expression": " AND ".join(terms)}] if terms else []
