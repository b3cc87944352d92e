"""The papers' own F1 scores, shown beside ours. DHG's CDR figures are filtered, as EoG's are."""

from typing import Any

from docgraph.recipes import Recipe


def _dhg(f1: float, intra: float, inter: float) -> dict[str, Any]:
    return {"f1": f1, "intra": {"f1": intra}, "inter": {"f1": inter}}


_SCORES = {  # (model, with an LSTM, corpus, split)
    ("dhg", True, "cdr", "dev"): {"filtered": _dhg(64.9, 69.3, 54.5)},
    ("dhg", True, "cdr", "test"): {"filtered": _dhg(64.7, 68.6, 54.1)},
    ("dhg", False, "cdr", "test"): {"filtered": _dhg(65.9, 70.1, 54.6)},
    ("dhg", True, "gda", "test"): _dhg(82.2, 85.4, 52.4),
    ("dhg", False, "gda", "test"): _dhg(83.1, 85.6, 58.8),
    ("gcgcn", True, "docred", "dev"): {"f1": 53.05, "ign_f1": 51.14},
    ("gcgcn", False, "docred", "dev"): {"f1": 57.35, "ign_f1": 55.43},
}


def published(recipe: Recipe, corpus: str | None, split: str) -> dict[str, Any] | None:
    """The paper's result for its whole model with this kind of encoder. An ablation has none."""
    if recipe.without or (recipe.structure_layers, recipe.reasoning_layers) != (2, 2):
        return None
    return _SCORES.get((recipe.model, recipe.encoder == "lstm", corpus or "", split))
