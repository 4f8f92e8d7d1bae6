"""`python benchmarks/table.py RESULTS.json`: rewrite that device's table and chart in docs/speed.md."""

import json
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def compared(rows):
    """Each row's description, median seconds, rate, and ratio to the fastest rival of its group."""

    def rate(row):
        return row["extra_info"]["amount"] / row["stats"]["median"]

    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        rival = max((rate(row) for row in members if row["extra_info"]["rival"]), default=None)
        for row in members:
            ratio = rate(row) / rival if rival else None
            yield row["extra_info"] | {
                "group": group,
                "seconds": row["stats"]["median"],
                "rate": rate(row),
                "ratio": ratio,
            }


def markdown(rows):
    lines = ["| Job | Code | Time | Rate | × fastest rival | % of limit | Peak MiB |", "|---|---|--:|--:|--:|--:|--:|"]
    previous = None
    for row in compared(rows):
        seconds, rate = row["seconds"], row["rate"]
        cells = [
            "" if row["group"] == previous else row["group"],
            f"*{row['label']}*" if row["rival"] else row["label"],
            f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms",
            ""
            if row["unit"] == "runs"
            else f"{rate / 1e6:.3g} M/s"
            if row["unit"] == "windows"
            else f"{rate:,.{int(rate < 100)}f}/s",
            f"{row['ratio']:.2f}" if row["ratio"] else "",
            f"{100 * row['limit'] / seconds:.0f}" if row.get("limit") else "",
            f"{row['peak_mib']:,}" if "peak_mib" in row else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
        previous = row["group"]
    return "\n".join(lines)


def chart(rows, path):
    from matplotlib.figure import Figure

    shown = [row for row in compared(rows) if row["ratio"] and not row["rival"] and "," not in row["label"]]
    figure = Figure((8, 0.19 * len(shown) + 0.9), layout="constrained")
    panel = figure.add_subplot(xscale="log", xlabel="times the fastest rival's rate", title=shown[0]["device"])
    bars = panel.barh([f"{row['group']}: {row['label']}" for row in shown], [row["ratio"] - 1 for row in shown], left=1)
    panel.bar_label(bars, [f"{row['ratio']:.1f}" for row in shown], padding=2, fontsize=7)
    panel.tick_params(labelsize=8)
    panel.set_ylim(len(shown) - 0.4, -0.6)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())["benchmarks"]
    kind = "cpu" if results[0]["extra_info"]["device"].startswith("CPU") else "cuda"
    chart(results, DOCS / f"speed_{kind}.png")
    block = f"<!-- {kind} -->\n![Ratios](speed_{kind}.png)\n\n{markdown(results)}\n<!-- /{kind} -->"
    page = DOCS / "speed.md"
    page.write_text(
        re.sub(f"<!-- {kind} -->.*<!-- /{kind} -->", lambda _: block, page.read_text("utf-8"), flags=re.S), "utf-8"
    )
