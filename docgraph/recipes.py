"""Every setting of a run, and the named recipes."""

from dataclasses import dataclass, fields, replace
from typing import Any

from docgraph.errors import InputError

ABLATIONS = {
    "dhg": (
        "lstm",
        "dual-tier",
        "weights",
        "shortcut",
        "augmentation",
        "wwa",
        "wwd",
        "ssa",
        "ssc",
        "mmo",
        "mmr",
        "eec",
    ),
    "gcgcn": ("edges", "gate", "caggc", "maggc", "extend", "dense", "block1", "block2"),
}


@dataclass(frozen=True)
class Recipe:
    # The architecture
    model: str
    encoder: str = "lstm"  # or a BERT-like hub name or folder
    vectors: str = "google-bert/bert-base-uncased"  # the LSTM's: a file, a hub model's subword table, or "random"
    vector_width: int = 200  # a file keeps its own
    width: int = 256
    structure_layers: int = 2  # DHG's two tiers; 0 leaves one out
    reasoning_layers: int = 2
    context_head: bool = False  # not in the papers: see models/context.py
    members: int = 1  # networks trained side by side, whose probabilities are averaged
    without: tuple[str, ...] = ()  # names from ABLATIONS
    # Training
    parser: str = "stanza:genia"
    epochs: int = 16
    batch_size: int = 4  # documents per optimiser step, over all processes
    accumulate: int = 1  # forward passes that a process splits its share of a batch into
    lr: float = 7e-4
    encoder_lr: float = 5e-5  # for a transformer's own weights
    frozen_layers: int = 0  # a transformer's lowest layers, and with them its embeddings
    encoder_dropout: bool = True  # a transformer's own, which is a third of a step on a CPU
    warmup: float = 0.0  # share of all steps over which the learning rate rises
    decay: bool = False  # whether it then falls linearly to zero
    weight_decay: float = 0.0
    clip: float = 50.0  # on the gradient norm of the loss per document
    dropout: float = 0.3
    masking: float = 0.5  # chance that an entity's words are replaced by the name of its type
    average: float = 0.995  # decay of the moving average of the weights, which is what gets scored and saved
    bfloat16: bool = False  # mixed precision on any device; a transformer on a GPU always has it

    def __post_init__(self) -> None:
        for name in self.without:
            if name not in ABLATIONS[self.model]:
                raise InputError(f"{self.model} has no part {name!r}: choose from {', '.join(ABLATIONS[self.model])}")
        for field in fields(self):
            value = getattr(self, field.name)
            least = 1 if field.name in ("vector_width", "width", "members", "epochs", "batch_size", "accumulate") else 0
            if isinstance(value, int | float) and not least <= value < float("inf"):
                raise InputError(f"{field.name} is {value}: it must be a number of at least {least}")
            if field.name in ("warmup", "dropout", "masking", "average") and value >= 1:
                raise InputError(f"{field.name} is {value}: it must be less than 1")
        if self.model == "gcgcn" and self.width % 4:
            raise InputError(f"width is {self.width}: GCGCN's four heads need a multiple of 4")

    @property
    def reads_parses(self) -> bool:
        return self.model == "dhg" and self.parser != "none" and self.structure_layers > 0 and "wwd" not in self.without

    def architecture(self) -> dict[str, Any]:
        """The settings that give a checkpoint's weights their meaning."""
        names = [field.name for field in fields(self)]
        return {name: getattr(self, name) for name in names[: names.index("parser")]}


_DHG = Recipe("dhg")
_SMALL = replace(_DHG, context_head=True, width=128, vector_width=80, parser="none", epochs=14, lr=1e-3)
_GCGCN = Recipe(
    "gcgcn",
    width=128,
    parser="none",
    epochs=12,
    batch_size=8,
    lr=2e-3,
    warmup=0.03,
    decay=True,
    clip=250,
    dropout=0.25,
    masking=0.0,
    average=0.99,
)
_PLAIN: dict[str, Any] = {"masking": 0.0, "average": 0.0, "decay": False, "warmup": 0.0}

RECIPES = {
    "dhg": {
        "default": _DHG,
        "paper": replace(_DHG, epochs=50, lr=3e-4, **_PLAIN),
        "best": replace(_SMALL, vector_width=200, members=3),
        "small": _SMALL,
    },
    "gcgcn": {
        "default": _GCGCN,
        "paper": replace(
            _GCGCN, vector_width=100, epochs=50, batch_size=1, lr=5e-6, weight_decay=1e-4, dropout=0.2, **_PLAIN
        ),
        "best": replace(_GCGCN, context_head=True, vector_width=300, dropout=0.3, masking=0.1),
    },
}


def choose(model: str, name: str, corpus: str | None, encoder: str) -> Recipe:
    """A named recipe, as adapted to a corpus and an encoder."""
    if name not in RECIPES[model]:
        raise InputError(f"{model} has no recipe {name!r}: choose from {', '.join(RECIPES[model])}")
    recipe = replace(RECIPES[model][name], encoder=encoder)
    if corpus == "sample":
        recipe = replace(
            recipe, vectors="random", vector_width=32, width=32, parser="none", epochs=30, lr=5e-3, average=0.95
        )
        recipe = replace(recipe, dropout=0.2, masking=0.8)
    if corpus == "docred" and model == "dhg":  # Wikipedia text, where names tell much
        recipe = replace(recipe, masking=0.0, parser=recipe.parser.removesuffix(":genia"))
    if corpus in ("cdr", "gda") and model == "gcgcn" and name != "paper":
        recipe = replace(recipe, masking=_DHG.masking)
    if corpus == "gda" and model == "dhg" and name == "paper":
        recipe = replace(recipe, vectors="random", lr=1e-4)
    if encoder != "lstm" and name != "paper":
        recipe = replace(recipe, warmup=0.06, decay=True, members=1)
    return recipe


def setting(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE."""
    name, _, value = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    kinds: dict[str, Any] = {
        field.name: field.type for field in fields(Recipe) if field.name not in ("model", "without")
    }
    if name not in kinds:
        raise InputError(f"--set {text}: there is no such setting; choose from {', '.join(kinds)}")
    try:
        return name, {"true": True, "false": False}[value.lower()] if kinds[name] is bool else kinds[name](value)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kinds[name]]
        raise InputError(f"--set {text}: {name} must be {wanted}") from None
