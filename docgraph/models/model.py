"""A network together with all that it needs to read documents."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from docgraph.corpora.vectors import load_vectors
from docgraph.document import Document
from docgraph.graphs.batch import Batch
from docgraph.graphs.layout import Layout
from docgraph.graphs.words import Sequences, Windows
from docgraph.models.dhg import DHG
from docgraph.models.encoders import LSTMEncoder, TransformerEncoder, pretrained
from docgraph.models.gcgcn import GCGCN
from docgraph.recipes import Recipe
from docgraph.schema import Schema
from docgraph.vocabulary import Vocabulary


class Model(nn.Module):
    def __init__(self, recipe: Recipe, schema: Schema, vocabulary: Vocabulary, base: Any) -> None:
        """`base` is what the encoder starts from: a table of vectors for the LSTM, else a transformer."""
        super().__init__()
        self.recipe, self.schema, self.vocabulary = recipe, schema, vocabulary
        self.encoders: list[LSTMEncoder | TransformerEncoder] = [
            LSTMEncoder(recipe, base, len(schema.entity_types))
            if recipe.encoder == "lstm"
            else TransformerEncoder(recipe, copy.deepcopy(base) if member else base)
            for member in range(recipe.members)
        ]
        network = DHG if recipe.model == "dhg" else GCGCN
        self.members = nn.ModuleList(network(recipe, schema, encoder) for encoder in self.encoders)

    @classmethod
    def create(cls, recipe: Recipe, schema: Schema, documents: Sequence[Document]) -> "Model":
        """An untrained model for some training documents."""
        if recipe.encoder == "lstm":
            words = Counter(token for document in documents for token in document.tokens)
            words.update(name.lower() for name in schema.entity_types)  # what masked entities read as
            tokenizer, table = load_vectors(recipe.vectors, recipe.vector_width, words)
            base = torch.from_numpy(table)
        else:
            tokenizer, base = pretrained(recipe.encoder)
        model = cls(recipe, schema, Vocabulary(tokenizer), base)
        # Start from the base rate of a label, or the first steps go into learning that almost nothing is related.
        labels = sum(len(document.relations) for document in documents)
        rate = torch.tensor(labels / sum(map(schema.candidates, documents)) / len(schema.relations))
        for module in model.members:
            nn.init.constant_(module.get_parameter("classifier.bias"), rate.logit(1e-6).item())
        return model

    def continued(self, recipe: Recipe, schema: Schema) -> "Model":
        """A copy with other training settings and candidate pairs."""
        encoder = self.encoders[0]
        base = copy.deepcopy(encoder.transformer) if isinstance(encoder, TransformerEncoder) else encoder.table.detach()
        model = Model(recipe, schema, self.vocabulary, base)
        model.load_state_dict(self.state_dict())
        return model

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def batch(self, layout: Layout, tokens: list[str] | None = None) -> Batch:
        """The model's input, on the host. Training may pass other `tokens` than the documents' own."""
        encoder, tokens = self.encoders[0], tokens or layout.tokens
        words = (
            Windows.of(layout, tokens, self.vocabulary, encoder.window)
            if isinstance(encoder, TransformerEncoder)
            else Sequences.of(layout, tokens, self.vocabulary)
        )
        return Batch.of(layout, words, self.recipe)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [members, P, R]."""
        return torch.stack([member(batch) for member in self.members])
