"""Draws the README's picture from a real preview on the sandbox."""

import html
from pathlib import Path

from scripts.sandbox import throwaway_sandbox

PICTURE = Path(__file__).parents[1] / "docs" / "preview.svg"
WORDS = "--context sandbox group reset-offset billing orders --to latest --dry-run"
_COLOURS = {"$": "#8fd3ff", "billing": "#ffd479", "Tier": "#ff9d8a"}


def draw(lines: list[str]) -> str:
    width, height = 40 + round(8.45 * max(map(len, lines))), 30 + 20 * len(lines)
    texts = (
        f'<text x="20" y="{30 + 20 * index}" '
        f'fill="{_COLOURS.get(line.partition(" ")[0], "#e6e6e6")}">'
        f"{html.escape(line).replace(' ', '&#160;')}</text>"
        for index, line in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" '
        'font-family="ui-monospace, Menlo, Consolas, monospace" font-size="14">\n'
        '<rect width="100%" height="100%" rx="8" fill="#1b1f27"/>\n'
        + "\n".join(texts)
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    with throwaway_sandbox() as mqgov:
        PICTURE.write_text(draw([f"$ mqgov {WORDS}", *mqgov(WORDS).expandtabs().splitlines()]))
