"""Learning curves: python docs/plot_curves.py OUT.png [RUN...] (needs the `plot` extra).

Without runs' folders, it draws the two LSTM models' records in results/runs/.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

TITLES = {"dhg": "DHG, CDR dev (filtered)", "gcgcn": "GCGCN, rebuilt DocRED dev (approximate)"}
RECORDS = Path(__file__).parents[1] / "results" / "runs"


def curves(runs: tuple[str, ...]) -> Iterator[tuple[str, str, list[list[float]]]]:
    """Each run's model, its name, and each of its seeds' dev F1 by epoch."""
    for run in map(Path, runs):
        logs = [[json.loads(line) for line in path.read_text().splitlines()] for path in sorted(run.rglob("log.jsonl"))]
        seeds = [[line["dev_f1"] for line in log] for log in logs if "dev_f1" in log[0]]  # a refit has no dev score
        yield json.loads((run / "run.json").read_text())["model"], run.name, seeds
    for model in () if runs else TITLES:
        records = [json.loads(path.read_text()) for path in sorted(RECORDS.glob(f"{model}-lstm.*.json"))]
        yield model, f"{model}-lstm", [record["curve"] for record in records]


def main(out: str, *runs: str) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = dict(zip(TITLES, figure.subplots(1, 2), strict=True))
    for model, name, seeds in curves(runs):
        colour = f"C{len(panels[model].get_legend_handles_labels()[1])}"
        for number, f1 in enumerate(seeds):
            panels[model].plot(range(1, len(f1) + 1), f1, colour, lw=1, label=None if number else name)
    for model, panel in panels.items():
        panel.set(title=TITLES[model], xlabel="epoch", ylabel="F1")
        panel.set_ylim(bottom=45)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
        panel.legend(loc="lower right")
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
