"""`python benchmarks/table.py RESULTS.json`: rewrite that device's tables and chart in docs/speed.md."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# The rows that most users need, which lead the page.
HEADLINES = [
    ("faces 320×240", "fcn"),
    ("faces 640×480", "fcn"),
    ("faces 2000×1500", "fcn"),
    ("more faces 640×480", "fcn-large"),
    ("fcn.onnx 640×480", "fcn"),
    ("align 100 faces", "fd.align"),
    ("2,000 photos", "facedet detect"),
    ("cold start", "facedet detect photo.jpg"),
    ("a 279-megapixel TIFF", "facedet detect"),
    ("read JPEG, 3000×2000", "read_image"),
    ("cascade 640×480", "adaboost"),
    ("scan 640×480, both", "euclidean"),
    ("evaluate", "the demo"),
]


@dataclass
class Row:
    group: str
    label: str
    seconds: float  # the median
    amount: int
    unit: str
    rival: bool
    device: str
    limit: float | None = None  # seconds
    peak_mib: int | None = None

    @property
    def rate(self):
        return self.amount / self.seconds


def rows_of(results):
    return [Row(result["group"], seconds=result["stats"]["median"], **result["extra_info"]) for result in results]


def fastest_rivals(rows):
    """By group."""
    return {row.group: row for row in sorted(rows, key=lambda row: row.rate) if row.rival}


def time_text(row):
    return f"{row.seconds:.3g} s" if row.seconds >= 1 else f"{row.seconds * 1e3:.3g} ms"


def rate_text(row):
    if row.unit == "runs":
        return ""
    if row.unit == "windows":
        return f"{row.rate / 1e6:.3g} M/s"
    return f"{row.rate:,.1f}/s" if row.rate < 100 else f"{row.rate:,.0f}/s"


def markdown(shown, rivals):
    """A line for each of our rows, beside its group's fastest rival."""
    lines = [
        "| Job | Code | Time | Rate | Fastest rival | × its rate | % of limit | Peak MiB |",
        "|---|---|--:|--:|---|--:|--:|--:|",
    ]
    for row in shown:
        rival = rivals.get(row.group)
        cells = [
            row.group,
            row.label,
            time_text(row),
            rate_text(row),
            rival.label if rival else "",
            f"{row.rate / rival.rate:.2f}" if rival else "",
            f"{100 * row.limit / row.seconds:.0f}" if row.limit else "",
            f"{row.peak_mib:,}" if row.peak_mib else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(shown, rivals, path):
    from matplotlib.figure import Figure

    shown = [row for row in shown if row.group in rivals]
    ratios = [row.rate / rivals[row.group].rate for row in shown]
    names = [f"{row.group}: {row.label}" for row in shown]
    figure = Figure((8, 0.3 * len(shown) + 0.9), layout="constrained")
    panel = figure.add_subplot(xlabel="times the fastest rival's rate", title=shown[0].device)
    panel.bar_label(panel.barh(names, ratios), fmt="%.1f", padding=2)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.margins(x=0.1)
    panel.invert_yaxis()
    figure.savefig(path, dpi=100)


def rewrite(text, name, block):
    """Replace what lies between the comments `name` and `/name`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    return re.sub(f"{start}.*{end}", lambda _: f"{start}\n{block}\n{end}", text, flags=re.S)


if __name__ == "__main__":
    rows = rows_of(json.loads(Path(sys.argv[1]).read_text())["benchmarks"])
    kind = "cpu" if rows[0].device.startswith("CPU") else "cuda"
    rivals = fastest_rivals(rows)
    ours = {(row.group, row.label): row for row in rows if not row.rival}
    headlines = [ours.pop(key) for key in HEADLINES if key in ours]
    chart(headlines, rivals, DOCS / f"speed_{kind}.png")

    page = DOCS / "speed.md"
    text = page.read_text("utf-8")
    text = rewrite(text, kind, f"{markdown(headlines, rivals)}\n\n![Ratios](speed_{kind}.png)")
    text = rewrite(text, f"{kind}, the rest", markdown(ours.values(), rivals))
    page.write_text(text, "utf-8")
