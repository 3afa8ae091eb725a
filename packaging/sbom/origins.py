"""Where a file comes from, as the fields of a CycloneDX component."""

import contextlib
import platform
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import quote

import licences
from linked_files import output_of

Component = dict[str, Any]

# dpkg does not know the files that a package's scripts write.
WRITTEN_BY = {Path("/etc/ssl/certs/ca-certificates.crt"): "ca-certificates"}


def package_url(kind: str, name: str, version: str | None, **qualifiers: str) -> str:
    def escape(text: str) -> str:
        return quote(text, safe=":")

    url = f"pkg:{kind}/{escape(name)}" + (f"@{escape(version)}" if version else "")
    query = "&".join(f"{key}={escape(value)}" for key, value in sorted(qualifiers.items()))
    return f"{url}?{query}" if query else url


def operating_system() -> Component:
    """Scanners need it to choose the advisories for its packages."""
    release = platform.freedesktop_os_release()
    version = release.get("VERSION_ID") or release["VERSION_CODENAME"]  # testing has no number
    return {"type": "operating-system", "name": release["ID"], "version": version}


def _owner(path: Path) -> str | None:
    """dpkg knows a file by one of its names, with or without /usr."""
    real = str(path.resolve())
    command = ["dpkg-query", "--search", real, real.removeprefix("/usr")]
    listing = subprocess.run(command, capture_output=True, text=True, env={"LC_ALL": "C"}).stdout
    owner = re.search(r"^(\S+): /", listing, re.M)
    return owner[1] if owner else None


def _debian_package(package: str) -> Component:
    fields = "${Package} ${Version} ${Architecture} ${source:Package} ${source:Version}"
    listing = output_of("dpkg-query", "--show", f"--showformat={fields}", package)
    name, version, architecture, source, source_version = listing.split()
    system = operating_system()
    declared = []
    with contextlib.suppress(FileNotFoundError):  # dpkg can be told to leave /usr/share/doc out
        declared = licences.of_copyright_file(Path("/usr/share/doc", name, "copyright"))
    return {
        "name": name,
        "version": version,
        "supplier": {"name": system["name"]},
        "licenses": declared,
        # Advisories name the source package.
        "purl": package_url(
            f"deb/{system['name']}",
            name,
            version,
            arch=architecture,
            distro=f"{system['name']}-{system['version']}",
            upstream=f"{source}@{source_version}",
        ),
    }


def _tls_library(prefix: Path, program: Path) -> Component:
    """The program knows which one it was compiled against."""
    printed = output_of(program.absolute(), "--version")
    ((name, named),) = re.findall(r"^(AWS-LC|BoringSSL) (.*) \(API ", printed, re.M)
    version = None if named == "unnamed" else named
    return {
        "name": name,
        "version": version,
        "licenses": licences.of_headers(prefix / "include/openssl"),
        "purl": package_url("generic", name.lower(), version),
    }


def of_file(path: Path, program: Path) -> Component:
    if package := WRITTEN_BY.get(path) or _owner(path):
        return _debian_package(package)
    if path.name.startswith(("libssl.", "libcrypto.")):
        return _tls_library(path.parent.parent, program)
    return {"name": path.name, "purl": package_url("generic", path.name, None)}
