"""A trained model as a folder: config.json, tokenizer.json and safetensors weights. Loading runs no pickled code."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from tokenizers import Tokenizer

from docgraph.atomic import write
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.models import Network
from docgraph.models.model import Model, part
from docgraph.models.pretrained import untrained
from docgraph.models.vocabulary import Vocabulary
from docgraph.schema import Schema
from docgraph.training.checks import fingerprint

FORMAT = 2
READY = Path(__file__).parents[1] / "ready"


@dataclass
class Checkpoint:
    model: Model
    threshold: float = 0.5
    shown: list[str] = field(default_factory=list)  # the relations returned by default; all if empty
    epoch: int = 0
    refit: bool = False  # whether it learnt from dev too
    corpus: str | None = None  # the named corpus that it was trained on...
    files: dict[str, list[str]] = field(default_factory=dict)  # ...and the splits that came from files
    seen: set[str] = field(default_factory=set)  # the fingerprint of every document that it was trained on
    refitted: set[int] = field(default_factory=set)  # format 1's kind, which it kept of dev documents alone

    def has_seen(self, document: Document) -> bool:
        if self.refitted and zlib.crc32(" ".join(document.tokens).encode(errors="replace")) in self.refitted:
            return True
        return fingerprint(document) in self.seen


def save(checkpoint: Checkpoint, folder: Path) -> None:
    """The weights get a new name and config.json, which points to them, changes last: a kill leaves a whole model."""
    model = checkpoint.model
    copies = {name: value.to("cpu", copy=True).contiguous() for name, value in model.state_dict().items()}
    weights = safetensors.torch.save(copies)  # which refuses weights that are tied
    name, tokenizer = f"weights-{checksum(weights)}.safetensors", model.vocabulary.tokenizer.to_str()
    write(folder / name, weights)
    write(folder / "tokenizer.json", tokenizer)
    config = {
        "format": FORMAT,
        "weights": name,
        "tokenizer": checksum(tokenizer.encode()),
        "recipe": asdict(model.recipe),
        "schema": asdict(model.schema),
        "transformer": None if model.recipe.encoder == "lstm" else model.base.config.to_dict() | {"_name_or_path": ""},
        **{key: value for key, value in vars(checkpoint).items() if key != "model"},
        "seen": " ".join(sorted(checkpoint.seen)),
        "refitted": sorted(checkpoint.refitted),
    }
    write(folder / "config.json", json.dumps(config, indent=1) + "\n")
    for old in folder.glob("weights-*.safetensors"):
        if old.name != name:
            old.unlink()


def load(source: str | Path, own: Sequence[type] = ()) -> Checkpoint:
    """From a folder, "hf://user/name", or the name of a model that ships in the package. The model is on the CPU."""
    find = _on_hub(str(source)) if str(source).startswith("hf://") else folder_of(source).joinpath
    with reading(source, own):
        return _read(source, find, own)


@contextmanager
def reading(source: str | Path, own: Sequence[type] = ()) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if names := " and ".join(cls.__name__ for cls in own):
            cure = "pass the code that it was trained with, or copy the whole folder again"
            raise InputError(f"{source}: the checkpoint does not fit {names} ({cause}): {cure}") from error
        raise InputError(f"{source}: the checkpoint is damaged ({cause}): copy the whole folder again") from error


def folder_of(source: str | Path) -> Path:
    folder = Path(source).expanduser()
    for place in folder, READY / folder.name.lower() if len(folder.parts) == 1 else folder:
        if (place / "config.json").is_file():
            return place
    seeds = sorted(path.parent for path in folder.glob("seed-*/config.json"))
    cure = f"choose a seed, such as {seeds[0]}" if seeds else "give a run's --out folder, hf://user/name or cdr"
    raise InputError(f"{source} is no checkpoint, as it has no config.json: {cure}")


def _on_hub(source: str) -> Callable[[str], Path]:
    from huggingface_hub import hf_hub_download

    address = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*?))?/?", source)
    if not address:
        raise InputError(f"{source}: write a model on the hub as hf://user/name[@revision][/folder]")

    def find(name: str) -> Path:
        try:
            return Path(hf_hub_download(address[1], name, revision=address[2], subfolder=address[3]))
        except Exception as error:  # the hub and its HTTP client share no narrower error
            cure = "check the name and the network, and for a private model run `hf auth login`"
            raise InputError(f"{source}: cannot download {name} ({type(error).__name__}): {cure}") from error

    return find


def _read(source: str | Path, find: Callable[[str], Path], own: Sequence[type]) -> Checkpoint:
    config = json.loads(find("config.json").read_text("utf-8-sig"))
    if "format" not in config:
        raise InputError(f"{source} is no docgraph checkpoint: give a run's --out folder")
    if (version := config.pop("format")) not in range(1, FORMAT + 1):
        raise InputError(f"{source} has checkpoint format {version}, and this version reads {FORMAT}: upgrade docgraph")
    if config["recipe"]["model"] == "tagger":
        raise InputError(f"{source} is a tagger, which finds no relations: give it as --tagger, beside a model")
    if type(config["threshold"]) not in (int, float) or not 0 <= config["threshold"] <= 1:  # people edit this one
        raise InputError(f"{source}: the threshold in config.json must be a number from 0 to 1, without quotes")
    name = config.pop("weights")
    data, tokenizer = find(name).read_bytes(), find("tokenizer.json").read_text("utf-8-sig").strip()
    if name != f"weights-{checksum(data)}.safetensors":
        raise ValueError(f"{name} does not match its checksum")
    weights, vocabulary = safetensors.torch.load(data), Vocabulary(Tokenizer.from_str(tokenizer))
    if version == 1:
        weights = _migrate(config, weights, vocabulary)
    elif config.pop("tokenizer") != checksum(tokenizer.encode()):
        raise ValueError("tokenizer.json is not the one that it was trained with")

    settings, labels, transformer = config.pop("recipe"), config.pop("schema"), config.pop("transformer")
    default = next(iter(part(settings["model"], Network, own).recipes.values()))
    tuples = {name: tuple(settings[name]) for name in settings if isinstance(getattr(default, name), tuple)}
    recipe = replace(default, **settings | tuples)
    pairs = tuple(map(tuple, labels["pairs"]))
    schema = Schema(**labels | {key: tuple(labels[key]) for key in ("entity_types", "relations")} | {"pairs": pairs})
    with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, and should cost the caller no draws
        base = untrained(transformer) if transformer else weights["members.0.encoder.table"]
        model = Model(recipe, schema, vocabulary, base, own)
    model.load_state_dict({_one_lstm(name): value for name, value in weights.items()})
    return Checkpoint(
        model.eval(), **config | {"seen": set(config["seen"].split()), "refitted": set(config["refitted"])}
    )


def _migrate(config: dict[str, Any], weights: dict[str, torch.Tensor], vocabulary: Vocabulary) -> dict[str, Any]:
    """Format 1 had one recipe for both papers, no head apart from the network, and no checksum of its tokenizer."""
    settings = config["recipe"]
    settings["precision"] = "bfloat16" if settings.pop("bfloat16") else "float32"
    for name in settings.keys() - vars(part(settings["model"], Network).recipes["default"]).keys():
        del settings[name]
    config |= {"seen": "", "refit": bool(config["refitted"])}
    if config["transformer"]:
        config["transformer"]["word_by_word"] = True
    table = weights.get("members.0.encoder.table")
    rows = config["transformer"]["vocab_size"] if table is None else len(table)
    spare = 0 if type(vocabulary.tokenizer.model).__name__ == "WordLevel" else 256  # a hub model pads its table
    if not 0 <= rows - vocabulary.tokenizer.get_vocab_size() <= spare:
        raise ValueError("tokenizer.json is not the one that it was trained with")
    owners = {"encoder": "", "classifier": "head.", "context": "head."}
    names = (
        re.sub(r"^(members\.\d+\.)(\w+)", lambda m: m[1] + owners.get(m[2], "network.") + m[2], n) for n in weights
    )
    return dict(zip(names, weights.values(), strict=True))


def _one_lstm(name: str) -> str:
    """Older checkpoints have an LSTM for each direction."""
    return re.sub(r"\.encoder\.lstms\.([01])\.(\w+)", lambda m: f".encoder.lstm.{m[2]}{'_reverse' * int(m[1])}", name)


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
