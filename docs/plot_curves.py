"""Learning curves from runs' logs: python docs/plot_curves.py OUT.png RUN... (needs the `plot` extra)."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

TITLES = {"dhg": "DHG, CDR dev (filtered)", "gcgcn": "GCGCN, rebuilt DocRED dev (approximate)"}


def main(out: str, *runs: str) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = dict(zip(TITLES, figure.subplots(1, 2), strict=True))
    for run in map(Path, runs):
        panel = panels[json.loads((run / "run.json").read_text())["model"]]
        colour = f"C{len(panel.get_legend_handles_labels()[1])}"
        logs = [[json.loads(line) for line in path.read_text().splitlines()] for path in sorted(run.rglob("log.jsonl"))]
        for number, log in enumerate(log for log in logs if "dev_f1" in log[0]):  # a refit has no dev score
            label = None if number else run.name
            panel.plot([line["epoch"] for line in log], [line["dev_f1"] for line in log], colour, lw=1, label=label)
    for model, panel in panels.items():
        panel.set(title=TITLES[model], xlabel="epoch", ylabel="F1")
        panel.set_ylim(bottom=45)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
        panel.legend(loc="lower right")
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
