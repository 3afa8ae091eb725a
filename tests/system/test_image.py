"""The image, from the OCI archive that `make test-image` wrote."""

import json
import os
import tarfile
from types import SimpleNamespace

import pytest
import sbom
from commands import run, sha256

PROGRAM = "/usr/local/bin/hboned"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    with tarfile.open(os.environ["IMAGE"]) as archive:

        def blob(descriptor):
            return archive.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        manifest = json.load(blob(json.load(archive.extractfile("index.json"))["manifests"][0]))
        for layer in manifest["layers"]:
            with tarfile.open(fileobj=blob(layer)) as content:
                content.extractall(root)
        config = json.load(blob(manifest["config"]))["config"]
    files = [path for path in root.rglob("*") if path.is_file()]
    return SimpleNamespace(root=root, files=files, config=config)


def test_it_is_small_and_holds_one_program(image):
    assert sum(path.stat().st_size for path in image.files) < 25e6
    programs = [path for path in image.files if os.access(path, os.X_OK) and ".so" not in path.name]
    assert programs == [image.root / PROGRAM[1:]]


def test_it_starts_as_the_chart_expects(image):
    assert image.config["Entrypoint"] == [PROGRAM]
    assert image.config["WorkingDir"] == "/"
    assert "PATH=/usr/local/bin" in image.config["Env"]


def test_it_lists_what_it_runs_with(image):
    printed = run("chroot", image.root, PROGRAM, "--version")
    assert printed == (image.root / "usr/share/doc/hboned/libraries.txt").read_text()
    assert printed.split()[1] == image.config["Labels"]["org.opencontainers.image.version"]
    for package in ["libc6", "libnghttp2-14", "libgcc-s1"]:
        assert "\nVersion: " in (image.root / "var/lib/dpkg/status.d" / package).read_text()


def test_its_sbom_accounts_for_every_file_that_is_not_a_document(image):
    bill = sbom.read(image.root)
    assert sbom.digest_of(bill["metadata"]["component"]) == sha256(image.root / PROGRAM[1:])
    assert sbom.files(bill, "external") == {}
    notes = ("/usr/share/doc/", "/var/lib/dpkg/", "/etc/os-release", f"/{sbom.PATH}", PROGRAM)
    present = {f"/{path.relative_to(image.root)}": sha256(path) for path in image.files}
    wanted = {name: digest for name, digest in present.items() if not name.startswith(notes)}
    assert sbom.files(bill, "shipped") == wanted


def test_its_sbom_agrees_with_what_scanners_find(image):
    bill = sbom.read(image.root)
    versions = {part["name"]: part.get("version") for part in bill["components"]}
    for status in (image.root / "var/lib/dpkg/status.d").iterdir():
        assert f"\nVersion: {versions[status.name]}\n" in status.read_text()
    sbom.assert_names_the_tls_library(bill, run("chroot", image.root, PROGRAM, "--version"))


def test_a_second_build_has_the_same_digest():
    def digest(variable):
        with tarfile.open(os.environ[variable]) as archive:
            return json.load(archive.extractfile("index.json"))["manifests"][0]["digest"]

    assert digest("IMAGE") == digest("IMAGE_AGAIN")
