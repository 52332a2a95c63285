"""Draws the SVG bar chart of CPU costs for docs/performance.md. to_files.py supplies the numbers."""

from pathlib import Path

CHART = Path("target/bench/cpu.svg")
LABELS = 230
LONGEST_BAR = 390
ROW = 34


def draw(cpu: dict[str, float]) -> None:
    height = ROW * (len(cpu) + 1) + 16
    title = "CPU seconds per million records; less is better"
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 690 {height}" width="690" role="img"'
            ' font-family="sans-serif" font-size="14">'
        ),
        f'<title>{title}</title><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABELS}" y="24" font-weight="bold">{title}</text>',
    ]
    for row, (program, seconds) in enumerate(sorted(cpu.items(), key=lambda bar: bar[1]), start=1):
        top = row * ROW + 6
        length = round(seconds / max(cpu.values()) * LONGEST_BAR)
        colour = "#1f6fb2" if program.startswith("rainband") else "#8a8f98"
        parts += [
            f'<text x="{LABELS - 10}" y="{top + 17}" text-anchor="end">{program}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="24" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8}" y="{top + 17}">{seconds:.2f}</text>',
        ]
    CHART.parent.mkdir(parents=True, exist_ok=True)
    CHART.write_text("\n".join([*parts, "</svg>\n"]))
