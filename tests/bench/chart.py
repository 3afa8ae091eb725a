"""Turns the benchmark's JSON into the table and the chart of docs/performance.md."""

import argparse
import json
from html import escape
from pathlib import Path

from bench import median_cell

SERIES = {"hboned": "#2b6cb0", "other": "#63b3ed"}
LEFT, ROW, TOP, SCALE, WIDTH = 270, 26, 50, 90, 800
MOST_RATIO = 5.2


def over_ztunnel(figure, column):
    ours, theirs = (figure["columns"][name]["median"] for name in (column, "ztunnel"))
    return ours / theirs if figure["more_is_better"] else theirs / ours


def table(figures, columns):
    compared = [column for column in SERIES if column in columns]
    rows = [["Figure", *columns, *(f"{column} vs ztunnel" for column in compared)]]
    rows.append(["---"] + ["--:"] * (len(rows[0]) - 1))
    for figure in figures:
        medians = [median_cell(figure["columns"].get(column)) for column in columns]
        ratios = [f"{over_ztunnel(figure, column):.2f}" for column in compared]
        rows.append([f"{figure['name']} ({figure['unit']})", *medians, *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(figures, labels):
    height = TOP + ROW * len(figures) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="11">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(LEFT - 8, 20, "Times better than ztunnel", "end"),
    ]
    for number, (column, label) in enumerate(zip(SERIES, labels)):
        fill = f'height="10" fill="{SERIES[column]}"'
        parts.append(f'<rect x="{LEFT + 200 * number}" y="11" width="10" {fill}/>')
        parts.append(text(LEFT + 200 * number + 15, 20, label))
        for row, figure in enumerate(figures):
            ratio, y = over_ztunnel(figure, column), TOP + ROW * row + 11 * number
            width = SCALE * min(ratio, MOST_RATIO)
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" {fill}/>')
            parts.append(text(LEFT + width + 4, y + 9, f"{ratio:.2f}"))
    parts += [text(LEFT - 8, TOP + ROW * n + 14, f["name"], "end") for n, f in enumerate(figures)]
    parts.append(text(LEFT + SCALE, TOP - 10, "ztunnel", "middle"))
    parts.append(f'<path d="M{LEFT + SCALE} {TOP - 6}V{height - 10}" stroke="#c53030"/>')
    return "\n".join([*parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="from a run with a ztunnel column")
    parser.add_argument("svg", type=Path)
    parser.add_argument("labels", nargs="+", help="for the column hboned, and for other if any")
    options = parser.parse_args()
    report = json.loads(options.json.read_text())
    print(table(report["figures"], report["options"]["columns"]))
    options.svg.write_text(chart(report["figures"], options.labels))


if __name__ == "__main__":
    main()
