"""One optimiser step, on one process or several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from docgraph.document import Document
from docgraph.graphs.batch import Batch
from docgraph.graphs.indexing import Tensors
from docgraph.graphs.layout import Layout
from docgraph.models.model import Model
from docgraph.training.examples import labels, noisy_tokens, rare_words
from docgraph.training.scores import Scorer


def processes() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


@dataclass(frozen=True)
class Example(Tensors):
    batch: Batch
    gold: Tensor  # [P, R]
    weight: Tensor  # [P, 1] of each pair in the loss


class Trainer:
    def __init__(self, model: Model, scorer: Scorer, documents: Sequence[Document]) -> None:
        self.model, self.scorer = model.train(), scorer  # a pretrained encoder arrives in eval mode
        self.recipe = recipe = model.recipe
        self.steps = 0
        self.total_steps = recipe.epochs * -(-len(documents) // recipe.batch_size)
        self.rare = rare_words(documents) if recipe.encoder == "lstm" and recipe.vectors == "random" else set()
        self.parallel = DistributedDataParallel(model, broadcast_buffers=False) if processes()[1] > 1 else None
        trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.weights: list[Tensor] = list(trained.values())
        self.average = [weight.detach().clone() for weight in self.weights]
        groups = [
            {"params": [trained[name] for name in trained if (".transformer." in name) == pretrained], "peak": peak}
            for pretrained, peak in ((False, recipe.lr), (True, recipe.encoder_lr))
        ]
        self.optimiser = torch.optim.Adam(groups, weight_decay=recipe.weight_decay, fused=True)

    def precision(self) -> torch.autocast:
        device = self.model.device.type
        mixed = self.recipe.bfloat16 or (self.recipe.encoder != "lstm" and device == "cuda")
        return torch.autocast(device, torch.bfloat16, mixed)

    def examples(self, documents: Sequence[Document], rng: np.random.Generator) -> list[Example]:
        """This process's share of a batch, in the parts that it accumulates over."""
        rank, world = processes()
        share = documents[rank::world]
        parts = [share[start :: self.recipe.accumulate] for start in range(min(self.recipe.accumulate, len(share)))]
        # The processes' gradients get averaged. One with no share must still join in, and adds zero.
        scale = world / len(documents) if parts else 0.0
        examples = []
        for part in parts or [documents[:1]]:
            layout = Layout(part, self.model.schema)
            batch = self.model.batch(layout, noisy_tokens(layout, self.recipe.masking, self.rare, rng))
            gold, counts = labels(layout, self.model.schema, self.scorer)
            examples.append(Example(batch, gold, counts * scale).to(self.model.device))
        return examples

    def backward(self, examples: list[Example]) -> Tensor:
        """Set the gradients of the loss per document (DHG section 3.5, GCGCN eq. 14), and return that loss."""
        if not self.model.training:
            self.model.train()
        self.optimiser.zero_grad()
        losses = []
        for example in examples:
            with self.parallel.no_sync() if self.parallel and example is not examples[-1] else nullcontext():
                with self.precision():
                    logits = (self.parallel or self.model)(example.batch).float()  # [members, P, R]
                gold = example.gold.expand_as(logits)
                loss = F.binary_cross_entropy_with_logits(logits, gold, example.weight, reduction="sum")
                loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum() / self.recipe.members

    def step(self, documents: Sequence[Document], rng: np.random.Generator) -> Tensor:
        """Learn from one batch. With the LSTM encoder, the host never waits for a GPU."""
        recipe = self.recipe
        loss = self.backward(self.examples(documents, rng))
        self.steps += 1
        rise = min(1.0, self.steps / max(recipe.warmup * self.total_steps, 1))
        fall = min(1.0, (1 - (self.steps - 1) / self.total_steps) / (1 - recipe.warmup)) if recipe.decay else 1.0
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rise * fall
        with torch.no_grad():
            if recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.weights, recipe.clip * recipe.members**0.5, foreach=True)
            self.optimiser.step()
            decay = min(recipe.average, self.steps / (self.steps + 9))  # forget the initial weights quickly
            torch._foreach_lerp_(self.average, self.weights, 1 - decay)
        return loss

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the model has the moving average of its weights."""
        latest = [weight.detach().clone() for weight in self.weights]
        with torch.no_grad():
            torch._foreach_copy_(self.weights, self.average)
            try:
                yield
            finally:
                torch._foreach_copy_(self.weights, latest)

    def state(self) -> dict[str, Tensor]:
        """All that steps change."""
        state = {"steps": torch.tensor(self.steps)}
        for number, (weight, average) in enumerate(zip(self.weights, self.average, strict=True)):
            state |= {f"weight.{number}": weight, f"average.{number}": average}
        for number, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"adam.{number}.{name}": value for name, value in moments.items()}
        return {name: value.detach().cpu().contiguous() for name, value in state.items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for number, (weight, average) in enumerate(zip(self.weights, self.average, strict=True)):
            weight.copy_(state[f"weight.{number}"])
            average.copy_(state[f"average.{number}"])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith("adam."):
                _, place, name = key.split(".")
                moments.setdefault(int(place), {})[name] = value.clone()
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
