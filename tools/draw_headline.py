"""Draws the README's chart from the first table of docs/performance.md.

python -m tools.draw_headline
"""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| (\w+) \| ([\w ]+) \| ([\d.]+) / ([\d.]+) \| ([\d.]+) \|", re.MULTILINE)
WIDTH, LEFT, LONGEST_BAR, TOP, PITCH, BAR = 720, 190, 400, 44, 40, 14
THEIRS, OURS = "#aab2bd", "#1f6feb"


def bar(top: int, milliseconds: float, scale: float, color: str, label: str) -> str:
    length = milliseconds * scale
    return (
        f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="{BAR}" fill="{color}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{top + BAR - 3}" font-size="12">{label}</text>'
    )


def chart(page: str) -> str:
    rows = ROW.findall(page.partition("## Against gsplat")[2].partition("\n## ")[0])
    scale, height = LONGEST_BAR / max(float(row[2]) for row in rows), TOP + PITCH * len(rows)
    parts = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="24">Milliseconds on one H100. Shorter is better.</text>',
    ]
    for number, (scene, work, theirs, ours, speed_up) in enumerate(rows):
        top = TOP + number * PITCH
        parts += [
            f'<text x="{LEFT - 10}" y="{top + BAR + 5}" text-anchor="end">{scene}, {work}</text>',
            bar(top, float(theirs), scale, THEIRS, f"gsplat {float(theirs):.2f}"),
            bar(top + BAR + 1, float(ours), scale, OURS, f"nerfjax {float(ours):.2f}, {speed_up} times as fast"),
        ]
    style = 'font-family="sans-serif" font-size="14" fill="#24292f"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "images" / "against_gsplat.svg").write_text(chart((DOCS / "performance.md").read_text("utf-8")))
