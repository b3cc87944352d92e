"""The settings that all models share. Each paper's file adds its own, and names its recipes."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, get_origin, get_type_hints

from docgraph.errors import InputError

TAG_WIDTH = 20  # of the type, coreference and distance embeddings, in both papers
PLAIN: dict[str, Any] = {"masking": 0.0, "average": 0.0, "decay": False, "warmup": 0.0}  # none of our training aids


@dataclass(frozen=True)
class Recipe:
    ABLATIONS: ClassVar[tuple[str, ...]] = ()
    # The architecture
    model: str = ""  # dhg, gcgcn, or the name of your own class
    encoder: str = "lstm"  # or a BERT-like hub name or folder
    lstm_on_layer: int = 0  # the BiLSTM reads this layer of that transformer, whose later layers are dropped
    vectors: str = "google-bert/bert-base-uncased"  # the LSTM's: a file, a hub model's subword table, or "random"
    vector_width: int = 200  # a file keeps its own
    ranked: bool = False  # whether its coreference numbers go by how often an entity is mentioned, or by how early
    width: int = 256
    loss: str = "binary"  # the head: binary, adaptive, or the name of your own class
    context_head: bool = False  # not in the papers: see context.py
    priors: bool = False  # whether that head is told how the training set labels a pair's ids: see priors.py
    members: int = 1  # networks trained side by side, whose scores are averaged
    without: tuple[str, ...] = ()  # names from ABLATIONS
    # Training
    parser: str = "none"
    epochs: int = 16
    batch_size: int = 4  # documents per optimiser step, over all processes
    accumulate: int = 1  # forward passes that a process splits its share of a batch into
    lr: float = 7e-4
    muon_lr: float = 0.0  # above 0, Muon and not Adam trains the matrices between the word vectors and the classifier
    encoder_lr: float = 5e-5  # for a transformer's own weights
    frozen_layers: int = 0  # a transformer's lowest layers, and with them its embeddings
    encoder_dropout: bool = True  # a transformer's own
    warmup: float = 0.0  # share of all steps over which the learning rate rises
    decay: bool = False  # whether it then falls linearly to zero
    weight_decay: float = 0.0
    clip: float = 50.0  # on the gradient norm of the loss per document
    dropout: float = 0.3
    masking: float = 0.5  # chance that an entity's words are replaced by the name of its type
    average: float = 0.995  # decay of the moving average of the weights, which is what gets scored and saved
    precision: str = "auto"  # or float32 or bfloat16

    def __post_init__(self) -> None:
        for name in self.without:
            if name not in self.ABLATIONS:
                raise InputError(f"{self.model} has no part {name!r}: choose from {', '.join(self.ABLATIONS)}")
        if self.lstm_on_layer and self.encoder == "lstm":
            raise InputError("lstm_on_layer is a layer of a transformer: name one with --encoder")
        if self.ranked and self.encoder != "lstm" and not self.lstm_on_layer:
            raise InputError("ranked orders an input of the BiLSTM: leave it out, or set lstm_on_layer")
        if self.priors and not self.context_head:
            raise InputError("priors are an input of the context head: set context_head=true, or priors=false")
        if 0 < self.lstm_on_layer < self.frozen_layers:
            raise InputError("the layers above lstm_on_layer are dropped: lower frozen_layers")
        for name, value in vars(self).items():
            least = 1 if name in ("vector_width", "width", "members", "epochs", "batch_size", "accumulate") else 0
            if isinstance(value, int | float) and not least <= value < float("inf"):
                raise InputError(f"{name} is {value}: it must be a number of at least {least}")
            if name in ("warmup", "dropout", "masking", "average") and value >= 1:
                raise InputError(f"{name} is {value}: it must be less than 1")

    @property
    def reads_parses(self) -> bool:
        """Whether documents get their `heads` from the parser."""
        return self.parser != "none"

    def architecture(self) -> dict[str, Any]:
        """The settings that give a checkpoint's weights their meaning: all but those of training."""
        shared = [field.name for field in fields(Recipe)]
        return {name: value for name, value in vars(self).items() if name not in shared[shared.index("parser") :]}

    def adapted(self, name: str, corpus: str | None) -> Self:
        """The recipe of this name, for a named corpus and for its encoder."""
        recipe = self
        if corpus == "sample":  # tiny, and with no download
            recipe = replace(recipe, vectors="random", vector_width=32, width=32, parser="none", epochs=30)
            recipe = replace(recipe, lr=5e-3, average=0.95, dropout=0.2, masking=0.8)
        if self.encoder != "lstm" and name != "paper":
            recipe = replace(recipe, warmup=0.06, decay=True, members=1)
        return recipe

    def published(self, corpus: str | None, split: str) -> dict[str, Any] | None:
        """The paper's scores for this model, to show beside ours."""
        return None

    def changed(self, settings: dict[str, Any]) -> Self:
        """With other values, given as they are or as text."""
        changes: dict[str, Any] = {}
        kinds = {name: get_origin(kind) or kind for name, kind in get_type_hints(type(self)).items()}
        for name, value in settings.items():
            if name not in vars(self):
                raise InputError(f"{name}: {self.model} has no such setting; choose from {', '.join(vars(self))}")
            kind, text = kinds[name], str(value)
            try:
                if name == "without":  # the recipe's own ablations stay
                    parts = value.replace(",", " ").split() if isinstance(value, str) else value
                    changes[name] = tuple(sorted({*getattr(self, name), *map(str.lower, parts)}))
                elif kind not in (bool, int, float, str):  # in a user's own settings
                    changes[name] = value
                else:
                    changes[name] = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
            except (KeyError, ValueError, TypeError):
                wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind, "a list of names")
                raise InputError(f"{name} is {value!r}: it must be {wanted}") from None
        return replace(self, **changes)
