"""Draws true gain against spend from the JSON that `experiments.efficiency` printed."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

LINES = {  # label, colour and dashes
    "ours": ("ours", "#0072b2", "-"),
    "paper": ("the paper's search", "#d55e00", "-"),
    "paper+reuse": ("the paper's search, with stage reuse", "#d55e00", "--"),
    "paper+optuna": ("the paper's search, with our choice of component", "#d55e00", ":"),
    "gepa": ("gepa 0.1.4", "#555555", "-"),
    "gepa+reuse": ("gepa 0.1.4, with stage reuse", "#555555", "--"),
}


def draw_figure(reports: list[Path], out: Path) -> None:
    """Write the figure for `reports` to `out`. If two reports have the same point, the later one is used."""
    points: dict[str, dict[int, tuple[float, float]]] = {name: {} for name in LINES}
    for report in (json.loads(path.read_text()) for path in reports):
        for name, gains in report["gain"].items():
            points[name] |= {int(spend): (gain, report["margin"][name][spend] or 0) for spend, gain in gains.items()}
    figure = Figure(figsize=(7.2, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, (label, colour, dashes) in LINES.items():
        if spends := sorted(points[name]):
            gains, margins = zip(*(points[name][spend] for spend in spends), strict=True)
            width = 2.5 if name == "ours" else 1.3
            axes.errorbar(spends, gains, margins, label=label, color=colour, ls=dashes, lw=width, elinewidth=0.8)
    axes.set_xscale("log", base=2)
    ticks = sorted({spend for line in points.values() for spend in line})
    axes.set_xticks(ticks, [f"{spend:,}" for spend in ticks])
    axes.set(xlabel="Spend, in full rollouts", ylabel="Mean true gain in points, with 95% interval", ylim=(0, None))
    axes.set_title("True gain against spend (simulated)", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.legend(frameon=False, fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "efficiency"}):  # the same numbers give the same file
        figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("docs/images/efficiency.svg"))
    args = parser.parse_args()
    draw_figure(args.reports, args.out)
