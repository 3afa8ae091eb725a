"""Runs one case on both programs, and shrinks it if they differ.

A case is plain data: a dict whose "probes" are the questions to ask. Each program has a rig, which
answers a probe with a dict from aspects to the set of values seen. If the aspect OUTCOME differs,
the others follow from that and are not compared.
"""

import collections
import contextlib
import itertools
import json
import os
import time
from dataclasses import dataclass, field

import pytest

from ..daemon import BINARY
from ..peers import peer_binary

OUTCOME = "outcome"
QUICK_ROUNDS = 4
REPORTED_FAULTS = 4
SHRINK_S = float(os.environ.get("DIFFERENTIAL_SHRINK_SECONDS", 40))


def seeds(usual_count):
    """DIFFERENTIAL_SEEDS is one seed or a range, such as 7 or 100-199."""
    first, _, last = os.environ.get("DIFFERENTIAL_SEEDS", f"1-{usual_count}").partition("-")
    return range(int(first), int(last or first) + 1)


def twin_rigs(rig_class, tmp_path_factory):
    """A rig for hboned and one for ztunnel, with the same addresses."""
    binaries = {"hboned": BINARY, "ztunnel": peer_binary("HBONED_ZTUNNEL")}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(contextlib.closing(rig_class(name, path, tmp_path_factory)))
            for name, path in binaries.items()
        ]


@dataclass
class Difference:
    case: dict
    number: int  # of the probe
    aspect: str
    all_ours: dict
    all_theirs: dict
    rows_tried: tuple = ()  # the most amendments that failed to explain it
    remainder: "Difference" = None  # what those left

    @property
    def probe(self):
        return self.case["probes"][self.number]

    @property
    def ours(self):
        return self.all_ours.get(self.aspect, set())

    @property
    def theirs(self):
        return self.all_theirs.get(self.aspect, set())

    def is_like(self, other):
        sides = [(bool(it.ours - it.theirs), bool(it.theirs - it.ours)) for it in (self, other)]
        is_alike = self.ours & other.ours or self.theirs & other.theirs
        return self.aspect == other.aspect and sides[0] == sides[1] and is_alike

    def __str__(self):
        ours, theirs = (sorted(map(str, values)) for values in (self.ours, self.theirs))
        lines = [
            f"{json.dumps(self.probe)}: {self.aspect}",
            f"hboned:  {ours}",
            f"ztunnel: {theirs}",
        ]
        complaints = [side.get("_complaint") for side in (self.all_ours, self.all_theirs)]
        if self.rows_tried:
            lines.append(f"after allowing for {self.rows_tried}: {self.remainder}")
        return "\n  ".join([*lines, *filter(None, complaints)])


def _differences(case, number, ours, theirs):
    # An aspect that starts with "_" is only there for known.py and the report.
    aspects = sorted(key for key in ours.keys() | theirs.keys() if not key.startswith("_"))
    unequal = [aspect for aspect in aspects if ours.get(aspect) != theirs.get(aspect)]
    unequal = [OUTCOME] if OUTCOME in unequal else unequal
    return [Difference(case, number, aspect, ours, theirs) for aspect in unequal]


def _copy(case):
    """In the copy, no two parts are one object."""
    return json.loads(json.dumps(case))


@dataclass
class Known:
    """The differences that are no faults. Each names its row of docs/ztunnel.md by the first cell.

    A predicate says whether a Difference is the row's. An amendment is stricter, and so preferred:
    it rewrites a copy of the case to spell out what the row says that hboned does. The difference
    is the row's only if ztunnel, given that case, does exactly what hboned did with the first.
    """

    predicates: list = field(default_factory=list)
    amendments: list = field(default_factory=list)

    def predicate(self, row):
        return lambda function: self.predicates.append((row, function)) or function

    def amendment(self, row):
        return lambda function: self.amendments.append((row, function)) or function

    @property
    def rows(self):
        return {row for row, _ in self.predicates + self.amendments}

    def row_of(self, difference):
        return next((row for row, explains in self.predicates if explains(difference)), None)

    def readings(self, difference):
        """Pairs of rows and the case as they amend it, the likeliest first: those with
        few rows, and those with nearly all."""
        found = [([], difference.case)]
        for row, amend in self.amendments:
            for rows, case in list(found):
                amend(amended := _copy(case), difference)
                if all(amended != other for _, other in found):
                    found.append(([*rows, row], amended))
        most = max(len(rows) for rows, _ in found)
        return sorted(found[1:], key=lambda it: min(len(it[0]), most + 1.5 - len(it[0])))


class Question:
    """One probe. What hboned answered is kept, so that asking again can only add to it."""

    def __init__(self, number, answers):
        self.number = number
        self._answers = answers
        self.latest = next(self._answers)

    def ask_again(self):
        self.latest = next(self._answers, self.latest)


class Comparison:
    def __init__(self, rigs, known):
        self.rigs = rigs
        self.known = known
        self.rows_met = collections.Counter()

    def _ask(self, case, question, rounds=None):
        """The faults that a probe shows. A rig gives more rounds if chance or time has a part."""
        answers = self.rigs[1].observations(case["probes"][question.number])
        for theirs in itertools.islice(answers, rounds):
            differences = _differences(case, question.number, question.latest, theirs)
            rows = list(map(self.known.row_of, differences))
            faults = [difference for difference, row in zip(differences, rows) if not row]
            if not faults:
                self.rows_met.update(set(rows))
            if not faults or self.rigs[1].is_conclusive(faults[0]):
                return faults
            question.ask_again()
        return faults

    def _is_explained(self, question, fault):
        readings = self.known.readings(fault)
        attempts = [(QUICK_ROUNDS, reading) for reading in readings]
        if not self.rigs[1].is_conclusive(fault):
            attempts.append((None, ([], fault.case)))
        if self.rigs[1].is_uncertain(fault.probe):
            attempts += [(None, reading) for reading in readings]
        for rounds, (rows, case) in attempts:
            with self.rigs[1].running(case):
                self.rigs[1].settle()
                if not (left := self._ask(case, question, rounds)):
                    self.rows_met.update(rows)
                    return True
            if len(rows) >= len(fault.rows_tried):
                fault.rows_tried, fault.remainder = rows, left[0]
        return False

    def faults(self, case):
        """Yields one for each probe that has any."""
        ours, theirs = self.rigs
        doubts = []
        with ours.running(case):
            with theirs.running(case):
                ours.settle()
                theirs.settle()
                for number, probe in enumerate(case["probes"]):
                    question = Question(number, ours.observations(probe))
                    if faults := self._ask(case, question, QUICK_ROUNDS):
                        doubts.append((question, faults[0]))
            yield from (fault for asked, fault in doubts if not self._is_explained(asked, fault))

    def shrink(self, fault):
        """Leaves out parts of the case for as long as the same difference shows."""
        deadline = time.monotonic() + SHRINK_S
        rig = self.rigs[0]

        def recurs(case):
            nonlocal fault
            if time.monotonic() > deadline or not rig.is_whole(case):
                return False
            alike = [found for found in self.faults(case) if found.is_like(fault)]
            fault = alike[0] if alike else fault
            return bool(alike)

        if not recurs({**fault.case, "probes": [fault.probe]}):
            return fault  # It takes the earlier probes too.
        paths = collections.deque([()])
        while paths:
            path = paths.popleft()
            _prune(lambda: fault.case, path, rig.KEPT | {"probes"}, recurs)
            part = _at(fault.case, path)
            paths += [(*path, key) for key in _keys(part) if key not in rig.ATOMS | {"probes"}]
        return fault


def _keys(part):
    return list(part if isinstance(part, dict) else range(len(part)) if type(part) is list else [])


def _at(whole, path):
    return _at(whole[path[0]], path[1:]) if path else whole


def _without(whole, path, keys):
    copy = _copy(whole)
    for key in keys:
        del _at(copy, path)[key]
    return copy


def _prune(current, path, kept, recurs):
    """Tries to do without all members at `path`, then each half, and so on. Last ones go first."""

    def attempt(keys):
        if keys and not recurs(_without(current(), path, keys)) and len(keys) > 1:
            attempt(keys[: len(keys) // 2])
            attempt(keys[len(keys) // 2 :])

    attempt([key for key in reversed(_keys(_at(current(), path))) if key not in kept])


def _describe(case):
    lines = []
    for key, value in case.items():
        if key != "probes":
            items = value if isinstance(value, list) else [value]
            lines += [f"  {key}: {json.dumps(item)}" for item in items]
    return "\n".join(lines)


def assert_alike(rigs, known, seed, case):
    comparison = Comparison(rigs, known)
    with contextlib.closing(comparison.faults(_copy(case))) as found:
        faults = list(itertools.islice(found, REPORTED_FAULTS))
    print(f"seed {seed}: {len(case['probes'])} probes; rows: {json.dumps(comparison.rows_met)}")
    if faults:
        smallest = comparison.shrink(faults[0])
        test = os.environ["PYTEST_CURRENT_TEST"].partition("[")[0]
        report = ["A difference that docs/ztunnel.md lacks:", str(smallest)]
        report += ["in this case, less what was found not to matter:", _describe(smallest.case)]
        report += [f"Replay: DIFFERENTIAL_SEEDS={seed} pytest {test}"]
        report += [f"Also {fault}" for fault in faults[1:]]
        pytest.fail("\n".join(report), pytrace=False)
