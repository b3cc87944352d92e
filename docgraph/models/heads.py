"""From entities to relations. A head owns its logits, its loss and its decoding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.models.batch import BUCKETS, Layout, bucket
from docgraph.models.context import ContextScore, meetings
from docgraph.models.network import Network
from docgraph.models.priors import Priors
from docgraph.models.recipe import TAG_WIDTH, Recipe
from docgraph.nn import PairBilinear, PairGraph
from docgraph.schema import Schema


class Head(nn.Module):
    """Both papers': sigmoid([head; d_ht] W_r [tail; d_th] + b_r), where d embeds the distance of the first mentions."""

    extra = 0  # logits after those of the R relations

    def __init__(self, recipe: Recipe, schema: Schema, network: Network) -> None:
        super().__init__()
        width, outputs = network.entity_width, len(schema.relations) + self.extra
        self.classifier = PairBilinear(width, outputs, BUCKETS, TAG_WIDTH, network.linear_term)
        self.priors = Priors(schema) if recipe.priors else None
        given = self.priors.width if self.priors else 0
        self.context = (
            ContextScore(recipe.width, width, given, outputs, recipe.dropout) if recipe.context_head else None
        )

    def start_from(self, rate: float) -> None:
        """Begin at the base rate of a label, or the first steps go into learning that almost nothing is related."""
        bias = self.classifier.bias.detach()
        bias[: len(bias) - self.extra] = torch.tensor(rate).logit(1e-6)

    def inputs(self, layout: Layout) -> Any:
        """Built on the host for each batch, and handed to `forward` as `pairs`."""
        head, tail, first = layout.pair_head, layout.pair_tail, layout.mention_start[layout.first_mention]
        graph = PairGraph(np.stack([head, tail]), bucket(first[head] - first[tail]), len(first), BUCKETS)
        priors = self.priors.features(layout) if self.priors else torch.zeros(len(head), 0)
        return graph, meetings(layout, priors) if self.context else None

    def forward(self, words: Tensor, mentions: Tensor, entities: Tensor, pairs: Any) -> Tensor:
        """Logits [P, R + extra]."""
        graph, meetings = pairs
        logits = self.classifier(entities, graph)  # DHG eq. 8-9, GCGCN eq. 11-13
        return logits + self.context(words, mentions, entities, meetings) if self.context else logits

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        """gold [P, R] of 0 and 1 -> each pair's loss, as [P, R] or [P, 1]."""
        return F.binary_cross_entropy_with_logits(logits, gold, reduction="none")  # DHG section 3.5, GCGCN eq. 14

    def decode(self, logits: Tensor) -> Tensor:
        """Scores [P, R] from 0 to 1."""
        return logits.sigmoid()


class AdaptiveHead(Head):
    """ATLOP's adaptive threshold (Zhou et al. 2021): a last logit, above which a pair's relations lie and no other."""

    extra = 1

    def loss(self, logits: Tensor, gold: Tensor) -> Tensor:
        positive, rest = (logits.masked_fill(F.pad(out, (0, 1)), -1e30) for out in (gold == 0, gold > 0))
        above = (positive.log_softmax(1)[:, :-1] * gold).sum(1)  # each relation against the others and the threshold
        below = rest.log_softmax(1)[:, -1]  # the threshold against all that are no relation
        return -(above + below)[:, None]

    def decode(self, logits: Tensor) -> Tensor:
        return (logits[:, :-1] - logits[:, -1:]).sigmoid()
