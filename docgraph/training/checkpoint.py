"""A trained model as a folder: config.json, tokenizer.json and safetensors weights. Loading runs no pickled code."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from tokenizers import Tokenizer

from docgraph.atomic import replacing, write_text
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.models.encoders import TransformerEncoder, untrained
from docgraph.models.model import Model
from docgraph.recipes import Recipe
from docgraph.schema import Schema
from docgraph.vocabulary import Vocabulary

FORMAT = 1
READY = Path(__file__).parents[1] / "ready"


@dataclass
class Checkpoint:
    model: Model
    threshold: float = 0.5
    epoch: int = 0
    corpus: str | None = None  # the named corpus that it was trained on...
    files: dict[str, list[str]] = field(default_factory=dict)  # ...and the splits that came from files
    refitted: list[int] = field(default_factory=list)  # the fingerprints of the dev documents that it was trained on

    def check_held_out(self, documents: Iterable[Document]) -> None:
        refitted = set(self.refitted)
        seen = sum(fingerprint(document) in refitted for document in documents)
        if seen:
            raise InputError(
                f"--refit trained this model on {seen} of these documents, so their score is not held out: "
                "score the test set, or the run's `selection` folder"
            )


def fingerprint(document: Document) -> int:
    return zlib.crc32(" ".join(document.tokens).encode(errors="replace"))


def save(checkpoint: Checkpoint, folder: Path) -> None:
    """The weights get a new name and config.json, which points to them, changes last: a kill leaves a whole model."""
    model = checkpoint.model
    weights = safetensors.torch.save({name: value.cpu().contiguous() for name, value in model.state_dict().items()})
    name = _weights_name(weights)
    with replacing(folder / name) as temporary:
        temporary.write_bytes(weights)
    write_text(folder / "tokenizer.json", model.vocabulary.tokenizer.to_str())
    encoder = model.encoders[0]
    config = {
        "format": FORMAT,
        "weights": name,
        "recipe": asdict(model.recipe),
        "schema": asdict(model.schema),
        "transformer": encoder.transformer.config.to_dict() if isinstance(encoder, TransformerEncoder) else None,
        **{key: value for key, value in vars(checkpoint).items() if key != "model"},
    }
    write_text(folder / "config.json", json.dumps(config, indent=1) + "\n")
    for old in folder.glob("weights-*.safetensors"):
        if old.name != name:
            old.unlink()


def load(source: str | Path) -> Checkpoint:
    """From a folder, or by the name of a model that ships in the package. The model is on the CPU."""
    folder = Path(source).expanduser()
    if not (folder / "config.json").is_file():
        ready = sorted(path.parent.name for path in READY.glob("*/config.json"))
        if str(source).lower() not in ready:
            seeds = sorted(path.parent for path in folder.glob("seed-*/config.json"))
            cure = f"choose a seed, such as {seeds[0]}" if seeds else " or ".join(["give a run's --out folder", *ready])
            raise InputError(f"{source} is no checkpoint, as it has no config.json: {cure}")
        folder = READY / str(source).lower()
    try:
        return _read(folder)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise InputError(f"{folder}: the checkpoint is damaged ({cause}): copy the whole folder again") from error


def _read(folder: Path) -> Checkpoint:
    config = json.loads((folder / "config.json").read_text("utf-8-sig"))
    if "format" not in config:
        raise InputError(f"{folder} is no docgraph checkpoint: give a run's --out folder")
    if (version := config.pop("format")) != FORMAT:
        raise InputError(f"{folder} has checkpoint format {version}, and this version reads {FORMAT}: upgrade docgraph")
    name = config.pop("weights")
    data = (folder / name).read_bytes()
    if _weights_name(data) != name:
        raise ValueError(f"{name} does not match its checksum")
    weights = safetensors.torch.load(data)
    settings, labels, transformer = config.pop("recipe"), config.pop("schema"), config.pop("transformer")
    recipe = Recipe(**settings | {"without": tuple(settings["without"])})
    pairs = tuple((head, tail) for head, tail in labels["pairs"])
    schema = Schema(tuple(labels["entity_types"]), tuple(labels["relations"]), pairs, labels["undirected"])
    vocabulary = Vocabulary(Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8-sig")))
    with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, and should cost the caller no draws
        base = untrained(transformer) if transformer else weights["members.0.encoder.table"]
        model = Model(recipe, schema, vocabulary, base)
    model.load_state_dict(weights)
    if not isinstance(config["threshold"], int | float):  # the one setting that people edit
        raise InputError(f"{folder / 'config.json'}: the threshold must be a number, without quotes")
    return Checkpoint(model.eval(), **config)


def _weights_name(weights: bytes) -> str:
    return f"weights-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors"
