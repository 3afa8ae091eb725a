"""Turns the benchmark's JSON into the table and the chart of docs/performance.md."""

import argparse
import json
import math
from html import escape
from pathlib import Path

from bench import median_cell
from ratios import ratio_cell

LEFT, RIGHT, ROW, TOP, WIDTH = 260, 710, 20, 44, 760


def table(figures, columns):
    compared = [column for column in columns if column != "hboned"]
    rows = [["Figure", *columns, *(f"Times better than {column}" for column in compared)]]
    rows.append(["---"] + ["--:"] * (len(rows[0]) - 1))
    for figure in figures:
        results = [figure["columns"].get(column, {}) for column in columns]
        ratios = [figure["columns"].get(column, {}).get("ratio") for column in compared]
        name = f"{figure['name']} ({figure['unit']})"
        rows.append([name, *map(median_cell, results), *map(ratio_cell, ratios)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(figures):
    ratios = [figure["columns"]["ztunnel"]["ratio"] for figure in figures]
    ends = [1, *(end for ratio in ratios for end in ratio["interval"])]
    least, most = min(ends), max(ends)

    def position(ratio):
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / least, most / least))

    bottom = TOP + ROW * len(figures)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{WIDTH}" height="{bottom + 10}" fill="white"/>',
        text(LEFT, 16, "Times better than ztunnel, with the 95% interval, on a logarithmic scale"),
    ]
    for mark in (2**power for power in range(int(math.log2(most)) + 1)):
        label, colour = ("ztunnel", "#c53030") if mark == 1 else (str(mark), "#e2e8f0")
        parts += [
            text(position(mark), TOP - 10, label, "middle"),
            f'<path d="M{position(mark)} {TOP - 6}V{bottom}" stroke="{colour}"/>',
        ]
    for row, (figure, ratio) in enumerate(zip(figures, ratios)):
        y = TOP + ROW * row
        low, high = map(position, ratio["interval"])
        start, end = sorted(map(position, (1, ratio["median"])))
        parts += [
            text(LEFT - 8, y + 11, figure["name"], "end"),
            f'<rect x="{start}" y="{y}" width="{end - start}" height="14" fill="#63b3ed"/>',
            f'<path d="M{low} {y + 7}H{high}" stroke="#1a365d" stroke-width="2"/>',
            text(max(high, end) + 5, y + 11, f"{ratio['median']:.2f}"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="from 6 rounds or more, with a ztunnel column")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    report = json.loads(options.json.read_text())
    print(table(report["figures"], report["options"]["columns"]))
    options.svg.write_text(chart(report["figures"]))


if __name__ == "__main__":
    main()
