"""The package's bill of materials, against what its program really loads."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
import sbom
from commands import run, sha256
from testbed.daemon import REPOSITORY


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("dpkg-deb", "--extract", os.environ["PACKAGE"], folder)
    return folder


@pytest.fixture
def bill(root):
    return sbom.read(root)


def test_it_is_of_the_packaged_program(root, bill):
    program = bill["metadata"]["component"]
    assert sbom.digest_of(program) == sha256(root / "usr/bin/hboned")
    assert (
        program["version"] == run("dpkg-deb", "--field", os.environ["PACKAGE"], "Version").strip()
    )
    assert program["licenses"] == [{"expression": "Apache-2.0"}]


def test_it_lists_exactly_the_libraries_that_are_loaded(root, bill):
    printed = run("env", "LD_DEBUG=libs", root / "usr/bin/hboned", "--version")
    loaded = re.findall(r"calling init: (\S+)", printed)
    assert any("libnghttp2" in name for name in loaded)
    assert sbom.files(bill, "external") == {name: sha256(Path(name)) for name in loaded}
    assert sbom.files(bill, "shipped") == {}


def test_each_library_is_under_the_package_that_installed_it(bill):
    packages = [part for part in bill["components"] if part.get("purl", "").startswith("pkg:deb/")]
    assert packages
    for part in packages:
        name, version, arch = re.match(r"pkg:deb/\w+/(.+)@(.+)\?arch=(\w+)&", part["purl"]).groups()
        assert (unquote(name), unquote(version)) == (part["name"], part["version"])
        package = f"{part['name']}:{arch}"
        assert f"\nVersion: {part['version']}\n" in run("dpkg", "--status", package)
        installed = map(Path, run("dpkg", "--listfiles", package).splitlines())
        names = {Path(name).name for name in sbom.files_of(part)}
        digests = {sha256(path) for path in installed if path.name in names}
        assert set(sbom.files_of(part).values()) <= digests


def test_it_names_the_tls_library_as_the_program_does(root, bill):
    sbom.assert_names_the_tls_library(bill, run(root / "usr/bin/hboned", "--version"))


def test_the_second_engine_comes_with_its_licence_if_it_is_linked(root, bill):
    is_linked = "\nlibipsec-mb " in run(root / "usr/bin/hboned", "--version")
    assert ("libIPSec_MB.a" in sbom.files(bill, "compiled-in")) == is_linked
    assert (root / "usr/share/doc/hboned/copyright.libipsec-mb").exists() == is_linked


def test_licences_are_in_spdx_terms(bill):
    assert sbom.owner(bill, "libnghttp2")["licenses"] == [{"expression": "MIT"}]
    either = "BSD-2-Clause OR GPL-2.0-or-later"
    assert sbom.owner(bill, r"libev\.")["licenses"] == [{"expression": either}]


def test_an_archive_is_listed_if_its_code_is_used_even_with_no_package(tmp_path):
    def archive(name):
        return Path(run("cc", f"-print-file-name=lib{name}.a").strip())

    stray = shutil.copy(archive("yaml"), tmp_path)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/main.c").write_text(
        "#include <yaml.h>\n#include <zlib.h>\n"
        "int main(void) { return *zlibVersion() + *yaml_get_version_string(); }\n"
    )
    run("cc", "-c", "main.c", cwd=tmp_path / "build")
    archives = [archive("z"), archive("jansson"), stray]
    run("cc", "-Wl,-Map=map", "-o", "program", "main.o", *archives, cwd=tmp_path / "build")
    maker = REPOSITORY / "packaging/sbom/make_sbom.py"
    bill = json.loads(run(sys.executable, maker, "program", "map", "1", cwd=tmp_path / "build"))

    compiled_in = sbom.files(bill, "compiled-in")
    assert compiled_in["libz.a"] == sha256(archive("z"))
    assert not {"libjansson.a", "main.o"} & compiled_in.keys()
    assert sbom.owner(bill, r"libz\.a")["name"] == "zlib1g-dev"
    assert "version" not in sbom.owner(bill, r"libyaml\.a")
