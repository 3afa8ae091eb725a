"""Compares hboned with a direct connection and with other proxies, in alternating rounds."""

import argparse
import collections
import contextlib
import json
import os
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from applications import APPLICATIONS
from columns import COLUMNS, ECHO_PORT
from measures import LOADS, running, settle
from testbed.grid import Grid

MEASURES = LOADS | APPLICATIONS  # in running order
SUBJECT = "hboned"
RIVALS = ("direct", "haproxy", "ztunnel")  # the JSON has the ratio to every column


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--load", type=lambda path: Path(path).resolve(), required=True, help="the load generator")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=2, help="of each load")
    add("--workers", type=int, default=2, help="threads of each proxy")
    add("--idle-flows", type=int, default=5000)
    add("--env", type=json.loads, default={}, help="more variables for the mesh proxies, as JSON")
    add("--json", type=Path, help="where to write every sample")
    return parser.parse_args()


def run_column(name, options):
    """Yields one sample of each figure, from fresh namespaces and processes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Grid(folder)) as grid:
        route = COLUMNS[name](grid, options)
        with running(route.server, options.load, "serve", "0.0.0.0", ECHO_PORT):
            for key, measure in MEASURES.items():
                if key in options.measures:
                    settle(route)
                    for figure, value in measure(route, options):
                        yield key, figure, value


def collect(options):
    """Returns each figure with its samples by column, in the order of the measures."""
    samples = {key: collections.defaultdict(dict) for key in MEASURES}
    for number in range(options.rounds):
        first = number % len(options.columns)
        for column in options.columns[first:] + options.columns[:first]:
            print(f"round {number + 1} of {options.rounds}: {column}", file=sys.stderr)
            for key, figure, value in run_column(column, options):
                samples[key][figure].setdefault(column, []).append(value)
    return [item for figures in samples.values() for item in figures.items()]


def summarise(figure, by_column):
    columns = {
        column: {"median": statistics.median(values), "samples": values}
        for column, values in by_column.items()
    }
    ours = columns.get(SUBJECT, {}).get("median", 0)
    for column, result in columns.items():
        theirs = result["median"]
        if theirs > 0:
            result["spread"] = (max(result["samples"]) - min(result["samples"])) / 2 / theirs
            if ours > 0 and column != SUBJECT:
                result["ratio"] = ours / theirs if figure.more_is_better else theirs / ours
    return {**figure._asdict(), "columns": columns}


def median_cell(result):
    if not result:
        return "-"
    median = result["median"]
    digits = f"{median:,.0f}" if median >= 100 else f"{median:.3g}"
    return f"{digits} ±{result['spread']:.0%}" if result.get("spread") else digits


def print_table(figures, columns):
    rivals = [column for column in columns if column in RIVALS and SUBJECT in columns]
    rows = [["", "", *columns, *(f"vs {column}" for column in rivals)]]
    for figure in figures:
        results = collections.defaultdict(dict, figure["columns"])
        medians = [median_cell(results[column]) for column in columns]
        ratios = [results[column].get("ratio") for column in rivals]
        ratios = [f"{ratio:.2f}x" if ratio else "-" for ratio in ratios]
        rows.append([figure["name"], figure["unit"], *medians, *ratios])
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print(f"\nMedians ± half the range. Above 1x, {SUBJECT} is the better of the two.")


def main():
    options = parse_options()
    if os.geteuid() != 0:
        sys.exit("the benchmark makes network namespaces, so it needs root")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    figures = [summarise(*item) for item in collect(options)]
    print_table(figures, options.columns)
    if options.json:
        report = {"options": vars(options), "cpus": os.cpu_count(), "figures": figures}
        options.json.write_text(json.dumps(report, indent=1, default=str) + "\n")


if __name__ == "__main__":
    main()
