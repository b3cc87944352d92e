"""An encoder, a network and a head, together with all that they need to read documents."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from docgraph.errors import InputError
from docgraph.models.batch import Batch, Layout
from docgraph.models.dhg import DHG
from docgraph.models.encoders import LSTMEncoder
from docgraph.models.gcgcn import GCGCN
from docgraph.models.heads import AdaptiveHead, Head
from docgraph.models.network import Network
from docgraph.models.recipe import Recipe
from docgraph.models.transformer import TransformerEncoder
from docgraph.models.vocabulary import Vocabulary
from docgraph.nn import Mean
from docgraph.schema import Schema

PARTS: dict[str, Any] = {"dhg": DHG, "gcgcn": GCGCN, "binary": Head, "adaptive": AdaptiveHead}


def part(name: str, kind: type, own: Sequence[type] = ()) -> Any:
    """The Network or Head of this name, among ours and the user's `own`. A checkpoint never makes us import code."""
    known = {key: cls for key, cls in (PARTS | {cls.__name__: cls for cls in own}).items() if issubclass(cls, kind)}
    if name not in known:
        what, argument = ("model", "model") if kind is Network else ("loss", "head")
        raise InputError(
            f"there is no {what} {name!r}: choose from {', '.join(known)}, "
            f"or pass your own class to docgraph.train or docgraph.load as `{argument}`"
        )
    return known[name]


class Member(nn.Module):
    def __init__(self, recipe: Recipe, schema: Schema, base: Any, own: Sequence[type]) -> None:
        super().__init__()
        self.encoder = (
            LSTMEncoder(recipe, base, len(schema.entity_types))
            if recipe.encoder == "lstm"
            else TransformerEncoder(recipe, copy.deepcopy(base), len(schema.entity_types))
        )
        self.network: Network = part(recipe.model, Network, own)(recipe, schema)
        self.head: Head = part(recipe.loss, Head, own)(recipe, schema, self.network)

    def forward(self, batch: Batch) -> Tensor:
        words = self.encoder(batch.words)  # [W, d]
        return self.head(words, *self.network(words, batch), batch.pairs)


class Model(nn.Module):
    def __init__(
        self, recipe: Recipe, schema: Schema, vocabulary: Vocabulary, base: Any, own: Sequence[type] = ()
    ) -> None:
        """`base` is what the encoder starts from: a table of vectors for the LSTM, else a transformer."""
        super().__init__()
        self.recipe, self.schema, self.vocabulary = recipe, schema, vocabulary
        self.precision = "float32"  # that it runs in now; the recipe has that of its training
        self.members: Any = nn.ModuleList(Member(recipe, schema, base, own) for _ in range(recipe.members))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def base(self) -> Any:
        encoder = self.members[0].encoder
        return encoder.table.detach() if self.recipe.encoder == "lstm" else encoder.transformer

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        first, *others = (member.encoder for member in self.members)
        if mode and isinstance(first, TransformerEncoder):
            for other in others:
                other.reuse_states(first)
        return self

    def batch(self, layout: Layout, tokens: list[str] | None = None) -> Batch:
        """The model's input, on the host. Training may pass other `tokens` than the documents' own."""
        member, (mention, word), mentions = self.members[0], layout.mention_words, len(layout.mention_entity)
        return Batch(
            member.encoder.inputs(layout, tokens or layout.tokens, self.vocabulary),
            member.network.graph(layout),
            member.head.inputs(layout),
            Mean(word, mention, len(layout.tokens), mentions),
            Mean(np.arange(mentions), layout.mention_entity, mentions, len(layout.entities)),
        )

    def forward(self, batch: Batch) -> list[Tensor]:
        """Each member's logits, in at least float32."""
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16"):
            logits = [member(batch) for member in self.members]
        return [each.to(torch.promote_types(each.dtype, torch.float32)) for each in logits]

    def scores(self, batch: Batch) -> Tensor:
        """[P, R] from 0 to 1."""
        each = [member.head.decode(logits) for member, logits in zip(self.members, self(batch), strict=True)]
        return torch.stack(each).mean(0)
