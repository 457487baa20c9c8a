"""Draws the figures that the benchmarks of one `make bench` recorded, a panel for each."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, PEERS = "#1f6fb2", "#9aa3ab"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    panels = json.loads(arguments.figures.read_text())
    heights = [len(bars) + 1 for bars in panels.values()]
    figure = Figure(figsize=(8, 0.25 * sum(heights) + 0.2 * len(heights)), layout="constrained")
    places = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, speeds) in zip(places, panels.items(), strict=True):
        colours = [
            OURS if name.startswith(("tokenmill", "The stage")) else PEERS for name in speeds
        ]
        axes.bar_label(axes.barh(list(speeds), speeds.values(), color=colours), fmt=" %.1f")
        axes.set_title(f"{title} (MB a second)", loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.12 * max(speeds.values())))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(arguments.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
