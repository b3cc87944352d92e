"""A tagger as a folder. Loading runs no pickled code."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor

from docgraph.atomic import write
from docgraph.errors import InputError
from docgraph.models.vocabulary import Vocabulary
from docgraph.tagging.guesser import Guesser
from docgraph.tagging.lexicon import Lexicon
from docgraph.tagging.linker import Linker
from docgraph.tagging.network import Network, Settings
from docgraph.tagging.tagger import History, Tagger
from docgraph.training.checkpoint import READY, checksum, reading

FORMAT = 1
SHIPPED = READY / "tagger"
TABLE_ROWS = 4096  # a matrix with as many is kept in 8 bits


def is_tagger(source: str | Path) -> bool:
    """Whether this is a tagger's folder, or the name of the one in the package."""
    return (_folder(source) / "linker.json").is_file()


def _folder(source: str | Path | None) -> Path:
    folder = Path(source or SHIPPED).expanduser()
    return SHIPPED if str(folder).lower() == "tagger" and not (folder / "config.json").exists() else folder


def save_lists(tagger: Tagger, folder: Path) -> None:
    """The files that training does not change."""
    linker = tagger.linker
    guessed = " ".join(linker.guesser.ids) if linker.guesser else ""
    tables = {name: getattr(linker, name) for name in ("kinds", "names", "induced", "retired")} | {"guessed": guessed}
    write(folder / "linker.json", json.dumps(tables, separators=(",", ":")))
    write(folder / "tokenizer.json", tagger.vocabulary.tokenizer.to_str())
    arrays: dict[str, Any] = linker.lexicon.arrays()
    np.savez_compressed(file := io.BytesIO(), **arrays)
    write(folder / "lexicon.npz", file.getvalue())


def save(tagger: Tagger, folder: Path) -> None:
    """After `save_lists`. The weights get a new name and config.json changes last, so a kill leaves a whole tagger."""
    guesser = tagger.linker.guesser
    state = tagger.network.state_dict(prefix="network.") | (guesser.state_dict(prefix="guesser.") if guesser else {})
    weights = safetensors.torch.save(_packed(state))
    name = f"weights-{checksum(weights)}.safetensors"
    write(folder / name, weights)
    config = {"format": FORMAT, "weights": name, "types": tagger.types, **asdict(tagger.checkpoint)}
    config |= {"seen": " ".join(sorted(tagger.checkpoint.seen))}
    write(folder / "config.json", json.dumps(config, indent=1) + "\n")
    for old in set(folder.glob("weights-*.safetensors")) - {folder / name}:
        old.unlink()


def load(folder: str | Path | None = None) -> Tagger:
    """A run's folder, or by default the tagger in the package."""
    place = _folder(folder)
    if not (is_tagger(place) and (place / "config.json").is_file()):
        seeds = sorted(path.parent for path in place.glob("seed-*/linker.json"))
        cure = f"choose a seed, such as {seeds[0]}" if seeds else "give the --out folder of `train --model tagger`"
        raise InputError(f"{place} is no trained tagger: {cure}")
    with reading(place):
        return _read(place)


def load_lexicon(path: Path) -> Lexicon:
    with np.load(path) as arrays:
        return Lexicon(arrays)


def _read(folder: Path) -> Tagger:
    config = json.loads((folder / "config.json").read_text("utf-8-sig"))
    if (version := config.pop("format")) != FORMAT:
        raise InputError(f"{folder} has tagger format {version}, and this version reads {FORMAT}: upgrade docgraph")
    name, types = config.pop("weights"), tuple(config.pop("types"))
    data = (folder / name).read_bytes()
    if name != f"weights-{checksum(data)}.safetensors":
        raise ValueError(f"{name} does not match its checksum")
    weights = safetensors.torch.load(data)
    recipe = Settings(**config["recipe"] | {"without": ()})
    state = _unpacked(weights, "network.")
    with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, and should cost the caller no draws
        network = Network(recipe, state["table"], len(types))
    network.load_state_dict(state, assign=True)

    tables = json.loads((folder / "linker.json").read_text("utf-8-sig"))
    guessed = tables.pop("guessed").split()
    linker = Linker(load_lexicon(folder / "lexicon.npz"), **tables, guesser=Guesser(guessed) if guessed else None)
    if linker.guesser:
        linker.guesser.load_state_dict(_unpacked(weights, "guesser."), assign=True)
    vocabulary = Vocabulary(Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8-sig")))
    if vocabulary.tokenizer.get_vocab_size() > len(network.table):
        raise ValueError("tokenizer.json is not the one that it was trained with")
    history = History(**config | {"recipe": recipe, "seen": set(config["seen"].split())})
    return Tagger(types, vocabulary, network.eval(), linker, history)


def _packed(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    packed = {}
    for name, value in state.items():
        value = value.cpu()
        if value.dim() == 2 and len(value) >= TABLE_ROWS:
            packed[f"scale.{name}"] = scale = (value.abs().amax(1, keepdim=True) / 127).clamp(min=1e-4).half()
            value = (value / scale).round().clamp(-127, 127).to(torch.int8)
        packed[name] = value.contiguous()
    return packed


def _unpacked(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): value.float() * weights.get(f"scale.{name}", 1)
        for name, value in weights.items()
        if name.startswith(prefix)
    }
