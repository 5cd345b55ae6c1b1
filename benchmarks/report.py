"""Turns measured rows into the manual's one table and one plot."""

import dataclasses
import html
import json
import math
import re
import statistics
from pathlib import Path

from benchmarks.harness import Row

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).with_name("results.json")
HEADER = (
    "| Work | Peer | Ours | Peer's | Advantage (range) | Goal | Met |\n"
    "|---|---|--:|--:|--:|--:|---|"
)
_MET, _MISSED, _INK, _RULE = "#1f7a5a", "#b4491f", "#222", "#ccc"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(row: Row) -> str:
    ours, theirs = (
        f"{_number(statistics.median(runs))} {row.unit}" for runs in (row.ours, row.theirs)
    )
    spread = f"{_number(min(row.advantages))} to {_number(max(row.advantages))}"
    cells = [row.work, row.peer, ours, theirs, f"{_number(row.advantage)} ({spread})"]
    cells += [_number(row.goal), "yes" if row.advantage >= row.goal else "**no**"]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def plot(rows: list[Row]) -> str:
    """Each advantage on a logarithmic axis, with its range and a tick at its goal."""
    left, width, step, height = 620, 400, 24, 70 + 24 * len(rows)

    def x(ratio: float) -> float:
        return round(left + width * (math.log2(min(max(ratio, 1 / 16), 64)) + 4) / 10, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + width + 30} {height}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{x(2)}" y="16" text-anchor="middle">'
        "Times better than the peer (dot), range (line) and goal (tick)</text>",
    ]
    for ratio, label in (
        (1 / 16, "1/16"),
        (1 / 4, "1/4"),
        (1, "1"),
        (4, "4"),
        (16, "16"),
        (64, "64+"),
    ):
        colour = _INK if ratio == 1 else _RULE
        parts.append(f'<path d="M{x(ratio)} 42V{height - 12}" stroke="{colour}"/>')
        parts.append(f'<text x="{x(ratio)}" y="36" text-anchor="middle">{label}</text>')
    for index, row in enumerate(rows):
        y, colour = 58 + step * index, _MET if row.advantage >= row.goal else _MISSED
        peer = re.split(r" \d+\.\d", row.peer)[0]  # without its version and what follows
        label = html.escape(f"{row.work} / {peer}".replace("`", ""))
        parts += [
            f'<text x="{left - 14}" y="{y + 4}" text-anchor="end">{label}</text>',
            f'<path d="M{x(row.goal)} {y - 8}v16" stroke="{_INK}" stroke-width="2"/>',
            f'<path d="M{x(min(row.advantages))} {y}H{x(max(row.advantages))}" '
            f'stroke="{colour}" stroke-width="2"/>',
            f'<circle cx="{x(row.advantage)}" cy="{y}" r="5" fill="{colour}"/>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def publish(name: str, measured: list[Row]) -> None:
    """Replaces one benchmark's rows, and keeps the latest of the others."""
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results[name] = [dataclasses.asdict(row) for row in measured]
    RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    rows = [Row(**fields) for key in sorted(results) for fields in results[key]]
    table = "\n".join([HEADER, *map(line, rows)]) + "\n"
    page = DOCS / "speed.md"
    page.write_text(
        re.sub(r"\| Work \| Peer .*\n(\|.*\n)*", lambda _: table, page.read_text(), count=1)
    )
    (DOCS / "speed.svg").write_text(plot(rows))
