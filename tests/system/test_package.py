"""What `make deb` and `make install` deliver."""

import os
import re

import pytest
from commands import assert_carries_traffic, run
from testbed.daemon import REPOSITORY

UNITS = ["hboned.service", "hboned-capture.service", "hboned-guard.service"]


@pytest.fixture(scope="module")
def usr(tmp_path_factory):
    root = tmp_path_factory.mktemp("package")
    run("dpkg-deb", "--extract", os.environ["PACKAGE"], root)
    return root / "usr"


@pytest.fixture(scope="module")
def usage_words(usr):
    """The commands and options that --help shows."""
    usage = run(usr / "bin/hboned", "--help").split("\n\n")[1]
    words = {*re.findall(r"^  hboned ([a-z]+)", usage, re.M), *re.findall(r"--[a-z-]+", usage)}
    assert {"capture", "--config"} <= words
    return words


def test_the_packaged_program_carries_traffic(usr):
    assert_carries_traffic(usr / "bin/hboned")


def test_the_package_depends_on_its_libraries_and_tools():
    depends = run("dpkg-deb", "--field", os.environ["PACKAGE"], "Depends")
    names = set(re.split("[ ,]", depends))
    assert {"libnghttp2-14", "nftables"} <= names
    assert ("android-libboringssl" in names) == ("BORINGSSL" not in os.environ)


def test_the_maintainer_is_the_builder_or_else_the_last_author(tmp_path):
    def maintainer(*variables):
        package = tmp_path / "hboned.deb"
        command = ["make", "deb", f"DEB={package}", f"DEB_TREE={tmp_path}/tree", *variables]
        run("env", "--unset=DEBEMAIL", "--unset=DEBFULLNAME", *command, cwd=REPOSITORY)
        return run("dpkg-deb", "--field", package, "Maintainer").strip()

    named = maintainer("DEBFULLNAME=R&D/\nEssential: yes", "DEBEMAIL=ops@example.org")
    assert named == "R&D/ Essential: yes <ops@example.org>"
    if (REPOSITORY / ".git").exists():
        author = run("git", "log", "-1", "--format=%aN <%aE>", cwd=REPOSITORY).strip()
    else:
        author = "The hboned project"
    assert maintainer() == author


def test_version_names_every_library_that_is_linked(usr):
    names = {
        "ssl": "BoringSSL",
        "crypto": "BoringSSL",
        "cares": "c-ares",
        "http_parser": "http-parser",
        "yaml-0": "libyaml",
        "gcc_s": "compiler",
        "stdc++": "compiler",
        "z": "zlib",
    } | dict.fromkeys(["c", "m", "resolv"], "glibc")
    program = usr / "bin/hboned"
    listed = dict(line.split()[:2] for line in run(program, "--version").splitlines())
    linked = re.findall(r"NEEDED.*\[lib(.*)\.so", run("readelf", "--dynamic", program))
    assert "nghttp2" in linked
    for library in linked:
        version = listed.get(names.get(library, library)) or listed[f"lib{library}"]
        assert re.match(r"\d+\.\d+", version)


def test_the_manual_is_well_formed_and_names_all_of_the_usage(usr, usage_words):
    page = usr / "share/man/man8/hboned.8.gz"
    text = run("man", "--warnings", "--no-hyphenation", "--local-file", page)
    assert "warning:" not in text
    assert usage_words <= set(re.findall(r"[a-z-]+", text))


def test_completion_offers_all_of_the_usage(usr, usage_words, tmp_path):
    def offers(*words):
        script = """
            . /usr/share/bash-completion/bash_completion; . "$0"
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${#COMP_LINE}
            _hboned hboned; printf '%s\\n' "${COMPREPLY[@]}"
        """
        path = usr / "share/bash-completion/completions/hboned"
        return run("bash", "-c", script, path, "hboned", *words, cwd=tmp_path).split()

    offered = {word for first in offers("") for word in [first, *offers(first, "--")]}
    offered |= {word for second in offers("policy", "") for word in offers("policy", second, "--")}
    assert usage_words <= offered
    assert offers("capture", "in") == ["install"]
    (tmp_path / "node.json").touch()
    assert "node.json" in offers("--config", "no")


def test_install_under_a_prefix_gives_clean_units_and_uninstall_undoes_it(tmp_path):
    run("make", "install", f"PREFIX={tmp_path}", cwd=REPOSITORY)
    units = [tmp_path / "lib/systemd/system" / unit for unit in UNITS]
    assert all(f"={tmp_path}/bin/hboned " in unit.read_text() for unit in units)
    assert run("env", f"MANPATH={tmp_path}/share/man", "systemd-analyze", "verify", *units) == ""
    run("make", "uninstall", f"PREFIX={tmp_path}", cwd=REPOSITORY)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_other_flags_build_anew_and_the_same_do_not(tmp_path):
    """Or `make BORINGSSL=PREFIX install` would ship what a plain `make` has left."""
    target = tmp_path / "daemon/base/dice.o"

    def built_at(*variables):
        run("make", "-s", f"BUILD={tmp_path}", *variables, target, cwd=REPOSITORY)
        return target.stat().st_mtime_ns

    first = built_at()
    assert built_at() == first
    assert built_at("CFLAGS=-O1") > first


@pytest.mark.parametrize("drop_ins", [[], ["namespaces.conf"]])
@pytest.mark.parametrize("unit", UNITS)
def test_exposure_is_under_4(usr, tmp_path, unit, drop_ins):
    parts = [usr / "lib/systemd/system" / unit, *(usr / "share/hboned" / name for name in drop_ins)]
    (tmp_path / unit).write_text("".join(part.read_text() for part in parts))
    report = run("systemd-analyze", "security", "--offline=true", tmp_path / unit)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) < 4.0
