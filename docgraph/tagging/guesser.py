"""The likeliest concept for a name that no list holds: it learns from synonyms that "renal" is "kidney"."""

from collections.abc import Sequence
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from docgraph.tagging import spelling

ROWS, WIDTH = 1 << 14, 64
SHARPNESS = 14  # turns cosines into logits
EPOCHS, BATCH, LR = 6, 512, 0.03


class Guesser(nn.Module):
    """A name is the sum of its words' runs of letters, and is compared with one vector for each concept."""

    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__()
        self.ids = list(ids)
        self.grams = nn.Parameter(torch.empty(ROWS, WIDTH))
        self.concepts = nn.Parameter(torch.empty(len(ids), WIDTH))
        self.prior = nn.Parameter(torch.zeros(len(ids)))

    @classmethod
    def trained(cls, examples: Sequence[tuple[str, str]]) -> Self:
        """From pairs of a plain name and its id. The same pairs give the same guesser."""
        guesser, random = cls(sorted({id for _, id in examples})), torch.Generator().manual_seed(0)
        nn.init.normal_(guesser.grams, std=0.3, generator=random)
        nn.init.normal_(guesser.concepts, std=0.1, generator=random)
        number = {id: place for place, id in enumerate(guesser.ids)}
        gold = torch.tensor([number[id] for _, id in examples])
        optimiser = torch.optim.Adam(guesser.parameters(), LR, fused=True)
        orders = [torch.randperm(len(examples), generator=random) for _ in range(EPOCHS)]
        batches = [batch for order in orders for batch in order.split(BATCH)]
        for step, batch in enumerate(batches):
            names = [examples[place][0] for place in batch.tolist()]
            for place in range(len(names) // 10):  # mentions often hold a word more than the name
                names[place] += " " + names[-place - 1].partition(" ")[0]
            scores = torch.addmm(guesser.prior, guesser.embed(names, random), F.normalize(guesser.concepts).T)
            optimiser.zero_grad()
            F.cross_entropy(scores, gold[batch]).backward()
            optimiser.param_groups[0]["lr"] = LR * (1 - step / len(batches))
            optimiser.step()
        guesser.concepts.data = F.normalize(guesser.concepts.data)
        return guesser.requires_grad_(False)

    def embed(self, names: Sequence[str], noise: torch.Generator | None = None) -> Tensor:
        words = [name.split() for name in names]
        grams, counts = spelling.grams(list(chain.from_iterable(words)), ROWS)
        starts = np.append(0, np.cumsum(counts))[np.cumsum([0, *map(len, words[:-1])])]
        weights = torch.from_numpy(np.repeat(counts**-0.5, counts)).float()  # a long word counts little more
        if noise is not None:
            weights *= torch.rand(len(weights), generator=noise) > 0.15
        rows, offsets = torch.from_numpy(grams), torch.from_numpy(starts)
        return SHARPNESS * F.normalize(
            F.embedding_bag(rows, self.grams, offsets, mode="sum", per_sample_weights=weights)
        )

    @torch.no_grad()
    def forward(self, names: Sequence[str]) -> list[tuple[str, float]]:
        """For each plain name, the best id, and about its cosine."""
        found = []
        for start in range(0, len(names), BATCH):
            scores = torch.addmm(self.prior, self.embed(names[start : start + BATCH]), self.concepts.T).numpy()
            best = scores.argmax(1).tolist()
            found += [(self.ids[at], scores.item(row, at) / SHARPNESS) for row, at in enumerate(best)]
        return found
