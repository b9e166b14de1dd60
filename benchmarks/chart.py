"""Draws the README's chart from the README's table of ratios."""

import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]

rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+)x \|$", (ROOT / "README.md").read_text(), re.M)
ratios = [float(ratio) for _, _, ratio in rows]
labels = [f"{work.replace('`', '')}, against {peer.replace('`', '')}" for work, peer, _ in rows]

rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dots", "font.size": 9})
figure = Figure(figsize=(8, 0.3 * len(rows) + 0.6), layout="constrained")
axes = figure.subplots()
colours = ["#2f6fb3" if ratio >= 1 else "#c2571a" for ratio in ratios]
bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
axes.bar_label(bars, [f"{ratio}x" for _, _, ratio in rows], padding=3)
axes.axvline(1, color="black", linewidth=0.8)
axes.set(xscale="log", xlim=(0.003, 1200), xlabel="Times as fast, on two cores")
axes.set_xticks([0.01, 0.1, 1, 10, 100], ["0.01", "0.1", "1", "10", "100"])
axes.tick_params(which="both", length=0)
axes.spines[:].set_visible(False)
axes.invert_yaxis()
figure.savefig(ROOT / "docs" / "images" / "ratios.svg", metadata={"Date": None, "Creator": None})
