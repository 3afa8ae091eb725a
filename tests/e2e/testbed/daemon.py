"""One hboned daemon, which is a keeper and its carrier, with its log."""

import contextlib
import ctypes
import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from .log_barrier import wait_until_written
from .waiting import PATIENCE_S, wait_until

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("HBONED", REPOSITORY / "build/address-undefined/hboned")).resolve()
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
CARRIER_DIED = "the carrier died, and its connections with it"
REFUSED_CALL = re.compile(rb"system call refused.*")
INHERITED = ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS")
INHERITED += ("HBONED_SYSTEM_CALL_FILTER",)
WORKERS = int(os.environ.get("TEST_WORKERS", 1))
_LANDLOCK_CREATE_RULESET = 444
LANDLOCK = max(ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, 0, 0, 1), 0)  # its version here
_numbers = itertools.count(1)


def resident_bytes(pid):
    """From a walk of the page tables: the kernel's running count can lag by many pages."""
    return 1024 * int(re.search(r"Rss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])


def children(pid, name):
    """Those of that name that have not ended."""
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if re.match(rf"\d+ \({name}\) [^Z]", Path(f"/proc/{child}/stat").read_text()):
                    found.append(int(child))
    return found


def family(pid):
    """A daemon's keeper, carrier, launcher and origin finder. Any other program is alone."""
    return [pid, *children(pid, "hboned-(carrier|launcher|origins)")]


def has_ended(pid):
    """With all its threads, and so with its descriptors closed."""
    try:
        return re.search(
            r"State:\s+Z.*Threads:\s+1\n", Path(f"/proc/{pid}/status").read_text(), re.S
        )
    except (FileNotFoundError, ProcessLookupError):
        return True


def _parse_plain(line):
    cells = line.decode().split("\t")
    keys = ("time", "level", "scope", "message", "fields") if len(cells) > 3 else ("message",)
    return dict(zip(keys, cells))


def _matches(record, wanted):
    """A wanted value is compared whole, unless it is a compiled pattern, which is searched for."""
    return all(
        key in record and value.search(str(record[key]))
        if isinstance(value, re.Pattern)
        else record.get(key) == value
        for key, value in wanted.items()
    )


class Daemon:
    """Runs in `namespace`, from `config` (the JSON file's content) or from `env` alone."""

    def __init__(
        self, namespace, folder, config=None, env=None, arguments=(), binary=BINARY, **options
    ):
        """`wrapper` is a command to run it under; other options go to Popen."""
        self.name = f"{namespace.name}-{next(_numbers)}"
        self.config_path = Path(folder, f"{self.name}.json")
        self.log_path = self.config_path.with_suffix(".log")
        self.stderr_path = self.config_path.with_suffix(".stderr")
        self.expected_status = 0
        self.expects_refused_calls = False
        self.expects_deaths = False  # of carriers, which their restarts would otherwise hide
        self._records = []
        self._offset = 0
        if config is not None:
            self.write_config(config)
            arguments = ("--config", self.config_path, *arguments)
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        if config is None:
            environment["LOG_FORMAT"] = "json"
        if config is not None and "handoverSocket" not in config.get("settings", {}):
            environment["HBONED_HANDOVER"] = "false"  # never follow a daemon of the machine's own
        environment.update({name: str(value) for name, value in (env or {}).items()})
        command = [*options.pop("wrapper", ()), binary, *arguments]
        with self.log_path.open("wb") as log, self.stderr_path.open("wb") as stderr:
            defaults = {"env": environment, "cwd": folder, "stdout": log, "stderr": stderr}
            self.process = namespace.popen(*command, **{**defaults, **options})
        self.pid = self.process.pid

    def write_config(self, config):
        self.config_path.write_text(json.dumps(config, indent=1, default=str))

    @property
    def log(self):
        """Every line so far, as a dict. The fields of a plain line stay in one string."""
        with self.log_path.open("rb") as file:
            file.seek(self._offset)
            fresh = file.read()
        fresh = fresh[: fresh.rfind(b"\n") + 1]
        self._offset += len(fresh)
        for line in fresh.splitlines():
            self._records.append(json.loads(line) if line.startswith(b"{") else _parse_plain(line))
        return self._records

    def find(self, *arguments, **options):
        """The matching lines, once the daemon has written all that it has logged so far."""
        wait_until_written(self.log_path)
        return self._select(*arguments, **options)

    def _select(self, message=None, fields=None, since=0, **more):
        """Log lines from number `since` on. `fields` is for keys such as "src.addr"."""
        wanted = {**({"message": message} if message else {}), **(fields or {}), **more}
        return [record for record in self.log[since:] if _matches(record, wanted)]

    def wait_for(self, message=None, fields=None, count=1, timeout=PATIENCE_S, **more):
        """Waits until find gives `count` lines, and returns the last of those."""
        what = f"{self.name} to log {message!r} {fields or ''} {more or ''} {count} time(s)"

        def found():
            had_exited = self.process.poll() is not None
            records = self._select(message, fields, **more)
            if len(records) >= count:
                return records[count - 1]
            assert not had_exited, f"exit {self.process.returncode} while waiting for {what}"
            return None

        return wait_until(found, what, timeout)

    def wait_ready(self):
        self.wait_for("ready")
        return self

    def reload(self, config=None):
        """Sends SIGHUP, and returns the log line that tells the outcome."""
        if config is not None:
            self.write_config(config)
        since = len(self.log)
        self.signal(signal.SIGHUP)
        return self.wait_for(re.compile("reload"), since=since)

    @property
    def carrier_pid(self):
        return wait_until(lambda: children(self.pid, "hboned-carrier"), "a carrier")[0]

    def signal(self, number):
        """To the keeper; but the daemon is stopped and continued as a whole, as by a shell."""
        is_for_all = number in (signal.SIGSTOP, signal.SIGCONT) and self.process.poll() is None
        for pid in children(self.pid, "hboned-carrier") if is_for_all else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        self.process.send_signal(number)

    def has_sanitizer(self, library="lib(a|t)san"):
        return bool(re.search(library, Path(f"/proc/{self.pid}/maps").read_text()))

    def descriptor_count(self, *pids):
        """Of both processes, unless it is given one."""
        pids = pids or (self.pid, self.carrier_pid)
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)

    def resident_bytes(self):
        return resident_bytes(self.pid) + resident_bytes(self.carrier_pid)

    def wait_exit(self, status=0):
        """Waits for the process to end by itself, with this status."""
        self.expected_status = status
        assert self.process.wait(PATIENCE_S) == status, self.output()

    def stop(self):
        self.signal(signal.SIGTERM)
        self.wait_exit()

    def kill(self):
        others = family(self.pid)[1:]
        self.signal(signal.SIGKILL)
        self.wait_exit(-signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, others)), "the carrier to end with its keeper")

    def output(self, log_lines=60):
        log = self.log_path.read_text(errors="replace").splitlines()[-log_lines:]
        return "\n".join([*log, self.stderr_path.read_text(errors="replace")])

    def check_end(self):
        """After SIGTERM: fails on a hang, a wrong status, a report, a refused call or a crash."""
        try:
            status = self.process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            status = "a hang"
        reported = SANITIZER_REPORT.search(self.stderr_path.read_text(errors="replace"))
        clean = status == self.expected_status and not reported
        assert clean, f"{self.name} ended with {status}:\n{self.output(10)}"
        died = CARRIER_DIED.encode() in self.log_path.read_bytes()
        assert self.expects_deaths or not died, f"{self.name}:\n{self.output(10)}"
        refusal = REFUSED_CALL.search(self.log_path.read_bytes())
        assert self.expects_refused_calls or not refusal, f"{self.name}: {refusal[0]}"
