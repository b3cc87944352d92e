"""Scores for a reader."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from docgraph.evaluation import Evaluation

MEASURES = ("precision", "recall", "f1")


def report(source: str | Path, result: "Evaluation") -> str:
    """A table, under a line that says what was scored. Of several seeds it has the mean, and each one's F1 follows."""
    from docgraph.evaluation import combined
    from docgraph.training.checkpoint import Checkpoint
    from docgraph.training.folder import median, selection_of

    saved, scores = result.checkpoint, combined(result.scores)
    trained = f"on {result.name}; trained on {'train + dev' if saved.refit else 'train'}"
    if len(result.scores) == 1:
        heading = f"{next(iter(result.scores))} {trained}, epoch {saved.epoch}"
        heading += f", threshold {saved.threshold:.3f}" if isinstance(saved, Checkpoint) else ""
        return f"{heading}\n{table(scores, result.paper)}"
    runs = list(map(Path, result.scores))
    middle = median(runs) if all((selection_of(run) / "dev.json").exists() for run in runs) else None
    views: list[dict[str, Any]] = [scores, scores["deviation"], *result.scores.values()]
    mean, deviation, *f1 = (view.get("filtered", view)["f1"] for view in views)
    lines = [f"{source} {trained}; the mean of {len(f1)} seeds", table(scores, result.paper), ""]
    for run, value in zip(result.scores, f1, strict=True):
        mark = " (the median on dev)" * (Path(run) == middle)
        lines.append(f"{run}: {'filtered ' * ('filtered' in scores)}F1 {value:.2f}{mark}")
    return "\n".join([*lines, f"mean {mean:.2f}, deviation {deviation:.2f}, from {min(f1):.2f} to {max(f1):.2f}"])


def table(scores: Mapping[str, Any], paper: Mapping[str, Any] | None = None) -> str:
    """`Scorer.score` for a reader. `paper` holds any of the same keys, and stands beside ours. The totals come last."""
    if "types" in scores:  # a tagger's
        parts = scores["types"] | {"overall": scores}
        rows = [[key, *_cells(s, MEASURES), *_cells(s.get("ids", {}), MEASURES)] for key, s in parts.items()]
        return _aligned([["", "mentions P", "R", "F1", "ids P", "R", "F1"], *rows])
    paper = paper or {}
    blocks = []
    if "relations" in scores:
        rows = [
            [key if s["name"] == key else f"{key} {s['name']}", *_cells(s, MEASURES), str(s["gold"])]
            for key, s in scores["relations"].items()
        ]
        blocks.append([["relation", "P", "R", "F1", "gold"], *rows])
    if "evidence" in scores:
        rows = [[key, *_cells(s, ["recall"]), str(s["gold"])] for key, s in scores["evidence"].items()]
        blocks.append([["evidence sentences", "R", "gold"], *rows])

    views = {"": (scores, paper)}
    if "filtered" in scores:
        views = {"strict ": (scores, paper), "filtered ": (scores["filtered"], paper.get("filtered", {}))}
    totals = {}
    for view, (ours, theirs) in views.items():
        totals[view + "overall"] = ours, theirs
        totals |= {view + span: (ours[span], theirs.get(span, {})) for span in ("intra", "inter")}
    if "ign_f1" in scores:
        totals["Ign"] = {"f1": scores["ign_f1"]}, {"f1": paper.get("ign_f1")}
    if "evidence_f1" in scores:
        totals["evidence"] = {"f1": scores["evidence_f1"]}, {}
    rows = [[label, *_cells(ours, MEASURES), *_cells(theirs, MEASURES)] for label, (ours, theirs) in totals.items()]
    blocks.append([["", "P", "R", "F1", "paper P", "paper R", "paper F1"], *rows])
    return "\n\n".join(map(_aligned, blocks))


def _cells(scores: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return ["" if scores.get(key) is None else f"{scores[key]:.2f}" for key in keys]


def _aligned(rows: list[list[str]]) -> str:
    """A header and rows as text, without the columns that hold only their header."""
    labels, *columns = (column for column in zip(*rows, strict=True) if any(column[1:]))
    padded = [[label.ljust(max(map(len, labels))) for label in labels]]
    padded += [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("   ".join(row).rstrip() for row in zip(*padded, strict=True))
