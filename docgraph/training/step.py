"""One optimiser step, on one process or several."""

import copy
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from torch.optim.swa_utils import get_ema_multi_avg_fn

from docgraph.devices import tensor_cores
from docgraph.document import Document
from docgraph.models import Recipe
from docgraph.training.muon import Muon

PRETRAINED = re.compile(r"members\.\d+\.encoder\.transformer\.")  # the weights that learn at `encoder_lr`
NOT_MAPS = re.compile(r"\b(table|distances|grams)$|\.classifier\.")  # which stay with Adam, as do narrow matrices
Example = tuple[Any, Any, float]  # a model's input, its labels, and the scale of its loss


class Task(Protocol):
    """What is learnt: relations, or mentions."""

    @property
    def model(self) -> Any:
        """The module to train."""

    def example(self, documents: Sequence[Document], rng: np.random.Generator) -> tuple[Any, Any]:
        """The model's input and its labels, on the host."""

    def loss(self, output: Any, labels: Any, /) -> Tensor:
        """Summed over the documents."""

    def score(self, model: Any) -> dict[str, Any]:
        """An epoch's figures for the log, with the "dev_f1" to choose by. Without it, the last epoch is kept."""

    def save(self, model: Any, line: dict[str, Any], folder: Path) -> None:
        """Keep this epoch."""


def processes() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def together() -> None:
    if processes()[1] > 1:
        distributed.barrier()


def _optimisers(weights: dict[str, Tensor], recipe: Recipe) -> list[torch.optim.Optimizer]:
    new, pretrained, maps = [], [], []
    for name, weight in weights.items():
        if PRETRAINED.match(name):
            pretrained.append(weight)
        elif recipe.muon_lr and weight.dim() > 1 and min(weight.shape[-2:]) >= 32 and not NOT_MAPS.search(name):
            maps.append(weight)
        else:
            new.append(weight)
    groups = [{"params": new, "lr": recipe.lr}, {"params": pretrained, "lr": recipe.encoder_lr}]
    adam = torch.optim.Adam(groups, weight_decay=recipe.weight_decay, fused=True)
    dtype = torch.bfloat16 if recipe.precision == "bfloat16" else torch.float32
    return [adam, Muon(maps, recipe.muon_lr, dtype, recipe.weight_decay)] if maps else [adam]


class Trainer:
    """Trains `task.model`, and keeps the moving average of its weights in the copy `averaged`."""

    def __init__(self, task: Task, recipe: Recipe, total_steps: int, state: dict[str, Tensor] | None = None) -> None:
        self.task, self.recipe, (self.rank, self.world) = task, recipe, processes()
        self.model = model = task.model.train()  # a pretrained encoder arrives in eval mode
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        frozen = {id(value): value for value in (*model.parameters(), *model.buffers()) if not value.requires_grad}
        self.averaged = copy.deepcopy(model, frozen).eval()
        self.weights: list[Tensor] = list(trained.values())
        self.average: list[Tensor] = [self.averaged.get_parameter(name) for name in trained]
        saved = {name for name in model.state_dict() if not name.endswith("table")}  # word vectors never change
        self.buffers = {name: value for name, value in model.named_buffers() if name in saved}  # as a batch norm's
        self.optimisers = _optimisers(trained, recipe)
        self.owners = {w: each for each in self.optimisers for group in each.param_groups for w in group["params"]}
        self.steps = taken = self._restore(state) if state else 0

        def rate(step: int) -> float:
            rise = min(1.0, (taken + step + 1) / max(recipe.warmup * total_steps, 1))
            return rise * min(1.0, (1 - (taken + step) / total_steps) / (1 - recipe.warmup)) if recipe.decay else rise

        self.schedules = [torch.optim.lr_scheduler.LambdaLR(each, rate) for each in self.optimisers]
        self.parallel = DistributedDataParallel(model, broadcast_buffers=False) if self.world > 1 else None

    def examples(self, documents: Sequence[Document], rng: np.random.Generator) -> list[Example]:
        """This process's share of a batch, in the parts that it accumulates over."""
        share = documents[self.rank :: self.world]
        parts = [share[start :: self.recipe.accumulate] for start in range(min(self.recipe.accumulate, len(share)))]
        # The processes' gradients get averaged. One with no share must still join in, and adds zero.
        scale = self.world / len(documents) if parts else 0.0
        return [(*self.task.example(part, rng), scale) for part in parts or [documents[:1]]]

    def backward(self, examples: list[Example]) -> Tensor:
        """Set the gradients of the loss per document, and return that loss."""
        for weight in self.weights:
            weight.grad = None
        losses = []
        for left, (batch, labels, scale) in enumerate(examples, 1 - len(examples)):
            with self.parallel.no_sync() if self.parallel and left else nullcontext():
                loss = scale * self.task.loss((self.parallel or self.model)(batch), labels)
                loss.backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def step(self, examples: list[Example]) -> Tensor:
        """Learn from one batch. The host never waits for a GPU."""
        with tensor_cores(self.recipe.precision, self.weights[0].device):
            loss = self.backward(examples)
        if self.recipe.clip:  # the loss is the mean over members, whose norms add as squares
            limit = self.recipe.clip / self.recipe.members**0.5
            norm = get_total_norm([weight.grad for weight in self.weights if weight.grad is not None])
            if not (norm.is_cpu and norm <= limit):  # looking would stall a GPU
                clip_grads_with_norm_(self.weights, limit, norm)
        for optimiser, schedule in zip(self.optimisers, self.schedules, strict=True):
            optimiser.step()
            schedule.step()
        self.steps += 1
        decay = min(self.recipe.average, self.steps / (self.steps + 9))  # forget the initial weights quickly
        get_ema_multi_avg_fn(decay)(self.average, self.weights, None)
        return loss

    def state(self) -> dict[str, Tensor]:
        """All that steps change."""
        buffers = {f"buffer.{name}": value.cpu().contiguous() for name, value in self.buffers.items()}
        return {"steps": torch.tensor(self.steps), **buffers} | {
            f"{number}.{name}": value.detach().cpu().contiguous()
            for number, (weight, average) in enumerate(zip(self.weights, self.average, strict=True))
            for name, value in {"weight": weight, "average": average, **self.owners[weight].state[weight]}.items()
        }

    @torch.no_grad()
    def _restore(self, state: dict[str, Tensor]) -> int:
        for number, (weight, average) in enumerate(zip(self.weights, self.average, strict=True)):
            own = {key.partition(".")[2]: value for key, value in state.items() if key.startswith(f"{number}.")}
            weight.copy_(own.pop("weight"))
            average.copy_(own.pop("average"))
            self.owners[weight].state[weight] = {key: value.to(weight.device, copy=True) for key, value in own.items()}
        for name, value in self.buffers.items():
            value.copy_(state[f"buffer.{name}"])
        return int(state["steps"])
