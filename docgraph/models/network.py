"""What a paper, or a user, writes: the part of a model between its encoder and its head."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from docgraph.models.batch import Batch, Layout
from docgraph.models.recipe import TAG_WIDTH, Recipe
from docgraph.schema import Schema


class Network(nn.Module):
    recipes: ClassVar[dict[str, Recipe]] = {"default": Recipe()}
    linear_term = False  # whether the head adds one to its bilinear score

    def __init__(self, recipe: Recipe, schema: Schema) -> None:
        super().__init__()
        self.entity_width = recipe.width

    def graph(self, layout: Layout) -> Any:
        """Built on the host for each batch, and found in `batch.graph` with its tensors on the model's device."""

    def forward(self, words: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """words [W, d] -> mentions [M, d] and entities [N, entity_width]."""
        raise NotImplementedError


def tag_table(rows: int) -> nn.Parameter:
    return nn.Parameter(0.4 * torch.randn(rows, TAG_WIDTH))  # the scale of the word vectors
