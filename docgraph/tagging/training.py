"""`train --model tagger`: the linker is learnt first, then the network, in the loop that all models share."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from docgraph.atomic import write
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats.text import build_document
from docgraph.models.vocabulary import Vocabulary
from docgraph.tagging import naming, scores, storage
from docgraph.tagging.lexicon import GUESSED, Lexicon, read_terms
from docgraph.tagging.network import Network, Settings, Words
from docgraph.tagging.spans import encode, places
from docgraph.tagging.tagger import History, Tagger
from docgraph.training.checks import fingerprint, held_out
from docgraph.training.folder import extensible, read_json, tidy
from docgraph.training.loop import Line, fit
from docgraph.training.step import processes, together

UNUSED = (
    "encoder lstm_on_layer ranked loss context_head priors members without parser "
    "encoder_lr frozen_layers encoder_dropout"
)
UNLISTED = 0.15  # of the training sentences get no help from the lexicon, as a new drug would not


def settings_for(name: str, data: str | None, changes: dict[str, Any]) -> Settings:
    if name != "default":
        raise InputError(f"tagger has no recipe {name!r}: leave --recipe out")
    if unused := [key for key in changes if key in UNUSED.split()]:
        raise InputError(f"a tagger has no setting {', '.join(unused)}: leave that out")
    recipe = Settings()
    if data == "sample":  # tiny, and with no download
        recipe = replace(recipe, vectors="random", vector_width=8, width=32, terms="none")
    return replace(recipe.changed(changes), precision="float32")


def checked(
    sources: Mapping[str, tuple[str, list[Document]]], refit: bool
) -> tuple[list[Document], list[Document], list[Document]]:
    """The training, weak and dev documents that count, from each split's name and documents."""
    train = scores.annotated(sources["train"][1], sources["train"][0])
    types = types_of(train)
    splits = {split: scores.annotated(documents, name, types) for split, (name, documents) in sources.items()}
    weak = splits.get("weak", [])
    prints = set(map(fingerprint, [*train, *weak]))
    dev = held_out(splits["dev"], lambda document: fingerprint(document) in prints, sources["dev"][0])
    if "test" in splits:  # its faults show now, not after training
        prints.update(map(fingerprint, dev if refit else []))
        held_out(splits["test"], lambda document: fingerprint(document) in prints, sources["test"][0])
    return train, weak, dev


def lexicon_of(terms: str) -> Lexicon:
    if terms.lower() == "mesh":
        return storage.load_lexicon(storage.SHIPPED / "lexicon.npz")
    return Lexicon.of([] if terms.lower() == "none" else read_terms(Path(terms).expanduser()))


def types_of(documents: Sequence[Document]) -> tuple[str, ...]:
    """Each in its commonest spelling."""
    count = Counter(type for document in documents for _, _, type in sorted(places(document)))
    return tuple(sorted({type.casefold(): type for type, _ in reversed(count.most_common())}.values()))


class TaggingTask:
    def __init__(self, start: Tagger, weak: Sequence[Document], dev: Sequence[Document]) -> None:
        self.start, self.model, self.weak, self.dev = start, start.network, weak, dev
        self.recipe, lexicon = start.checkpoint.recipe, start.linker.lexicon
        kinds = {type: kind for type, kind in start.linker.kinds.items() if kind != GUESSED}
        self.substitutes = {type: lexicon.short_names(kind) for type, kind in kinds.items()}

    def example(self, documents: Sequence[Document], rng: np.random.Generator) -> tuple[Words, Tensor]:
        """The labels are [W, 2]: a token's tag, under the set of tags that its document trains."""
        gold = [self.renamed(d, rng) if rng.random() < self.recipe.masking else d for d in documents]
        drawn = rng.integers(len(self.weak), size=self.recipe.weak_share * len(gold)).tolist() if self.weak else []
        batch = [*gold, *(self.weak[number] for number in drawn)]
        tags = np.concatenate([encode(document, self.start.types) for document in batch])
        labels, count = np.full((len(tags), 2), -100), sum(len(document.tokens) for document in gold)
        labels[:count, 0], labels[count:, 1] = tags[:count], tags[count:]
        listed = rng.random(sum(len(document.borders) - 1 for document in batch)) >= UNLISTED
        return Words.of(batch, self.start.vocabulary, self.start.linker.lexicon, listed), torch.from_numpy(labels)

    def renamed(self, document: Document, rng: np.random.Generator) -> Document:
        """With other names from the lexicon, so that the network learns to read the context."""
        new: dict[str, str] = {}
        parts: list[str] = []
        mentions, reached, length = [], 0, 0
        for start, end, type in sorted(places(document)):
            if start >= reached:
                name, choices = document.text[start:end], self.substitutes.get(type)
                if choices and len(name) > 5:  # an abbreviation's capitals are worth learning
                    name = new.setdefault(name.lower(), choices[rng.integers(len(choices))])
                parts += document.text[reached:start], name
                length += start - reached + len(name)
                mentions.append((length - len(name), length, type, "any"))
                reached = end
        return build_document(document.id, "".join(parts) + document.text[reached:], mentions)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")

    def score(self, model: Network) -> dict[str, Any]:
        return {"dev_f1": scores.score(replace(self.start, network=model), self.dev)["f1"]} if self.dev else {}

    def save(self, model: Network, line: dict[str, Any], folder: Path) -> None:
        history = replace(self.start.checkpoint, epoch=line["epoch"])
        storage.save(replace(self.start, network=model, checkpoint=history), folder)


@dataclass(frozen=True)
class Experiment:
    """All that the runs of one command have in common."""

    history: History
    vocabulary: Vocabulary
    table: Tensor
    lexicon: Lexicon
    train: Sequence[Document]
    weak: Sequence[Document]
    dev: Sequence[Document]
    device: torch.device
    on_epoch: Callable[[Line], object] | None = None

    def run(self, seed: int, folder: Path) -> None:
        """Train one seed into `folder`, or finish doing so."""
        recipe, refit = self.history.recipe, self.history.refit
        selection = folder / "selection" if refit else folder
        if not (selection / "dev.json").exists():
            self._fit(seed, selection, self.train, self.dev, recipe.epochs)
            if processes()[0] == 0:
                found = scores.score(storage.load(selection), self.dev)
                write(selection / "dev.json", json.dumps(found, indent=1) + "\n")
            together()
        tidy(selection, keep_state=extensible(recipe))
        if refit:
            epoch = read_json(selection / "config.json")["epoch"]
            if not (folder / "config.json").exists() or read_json(folder / "config.json")["epoch"] != epoch:
                self._fit(seed, folder, [*self.train, *self.dev], [], epoch)
            tidy(folder, keep_state=False)

    def _fit(self, seed: int, folder: Path, train: Sequence[Document], dev: Sequence[Document], epochs: int) -> None:
        recipe, types, weak = self.history.recipe, types_of(self.train), self.weak
        linker = naming.learn(self.lexicon, train, weak, types)
        torch.manual_seed(seed)
        network = Network(recipe, self.table, len(types)).to(self.device)
        history = replace(self.history, refit=not dev, seen=set(map(fingerprint, [*train, *weak])))
        start = Tagger(types, self.vocabulary, network, linker, history)
        if processes()[0] == 0:
            folder.mkdir(parents=True, exist_ok=True)
            storage.save_lists(start, folder)
        task, train = TaggingTask(start, weak, dev), [document for document in train if document.tokens]
        fit(task, recipe, train, folder, seed=seed, epochs=epochs, on_epoch=self.on_epoch)
