"""DHG: Zhang et al., "Document-level Relation Extraction with Dual-tier Heterogeneous Graph", COLING 2020."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.graphs.batch import Batch
from docgraph.graphs.dhg import DHGGraph, edge_types
from docgraph.models.classifier import PairClassifier
from docgraph.models.context import ContextHead
from docgraph.models.dropout import Dropout
from docgraph.nn.relational import WRGCNConv
from docgraph.recipes import Recipe
from docgraph.schema import Schema


class DHG(nn.Module):
    def __init__(self, recipe: Recipe, schema: Schema, encoder: nn.Module) -> None:
        super().__init__()
        d, relations, weighted = recipe.width, len(schema.relations), "weights" not in recipe.without
        structure, reasoning = edge_types(recipe)
        self.encoder = encoder
        self.structure = nn.ModuleList(
            WRGCNConv(d, len(structure), weighted) for _ in range(recipe.structure_layers if structure else 0)
        )
        self.shortcut = nn.Linear(2 * d, d) if self.structure and "shortcut" not in recipe.without else None
        self.reasoning = nn.ModuleList(WRGCNConv(d, len(reasoning), weighted) for _ in range(recipe.reasoning_layers))
        self.classifier = PairClassifier(d, relations, linear=False)
        self.context = ContextHead(d, d, relations, recipe.dropout) if recipe.context_head else None
        self.dropout = Dropout(recipe.dropout)

    def forward(self, batch: Batch) -> Tensor:
        """The logits [P, R] of every candidate pair."""
        graph = batch.graph
        assert isinstance(graph, DHGGraph)
        words = self.encoder(batch.words)  # [W, d], eq. 5
        every_word = torch.arange(len(words), device=words.device)
        wide = words.to(torch.promote_types(words.dtype, torch.float32))  # CUDA's maximum has no bfloat16 gradient
        lower = torch.cat([wide, F.embedding_bag(every_word, wide, graph.sentence_start, mode="max")])  # [W + S, d]

        mentions = batch.mention_mean(words)  # [M, d]
        if self.structure and graph.mention_mean is not None:  # eq. 6
            *layers, last = self.structure
            for layer in layers:
                lower = layer(lower, graph.structure)
            informed = graph.mention_mean(last(lower, graph.last_structure))
            # The shortcut is linear, so it may follow the mean and skip the other words.
            mentions = informed if self.shortcut is None else self.shortcut(torch.cat([mentions, informed], 1))
        mentions = self.dropout(mentions)

        nodes = torch.cat([mentions, batch.entity_mean(mentions)])  # [M + N, d]
        end = len(nodes)
        if graph.structure is None:  # the ablation with a single tier
            nodes = torch.cat([nodes, lower])
        for layer in self.reasoning:  # eq. 7
            nodes = layer(nodes, graph.reasoning)
        entities = self.dropout(nodes[len(mentions) : end])  # [N, d]

        logits = self.classifier(entities, batch.pairs)  # eq. 8-9
        if self.context is not None:
            logits = logits + self.context(words, mentions, entities, batch.meetings)
        return logits
