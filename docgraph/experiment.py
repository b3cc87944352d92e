"""`docgraph.train`: from documents, files or a named corpus to a trained model."""

import operator
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from docgraph import tagging
from docgraph.cache import hide
from docgraph.corpora import named
from docgraph.corpora.parsers import Parser
from docgraph.corpora.vectors import load_vectors
from docgraph.devices import choose_device, choose_precision
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.evaluation import Source, read_source, with_history
from docgraph.extractor import Extractor, parser_spec
from docgraph.models import Head, Network, Recipe, pretrained
from docgraph.models.model import Model, part
from docgraph.models.vocabulary import Vocabulary
from docgraph.progress import say
from docgraph.schema import Schema
from docgraph.tagging import training as taggers
from docgraph.tagging.tagger import History, Tagger
from docgraph.training import checkpoint, checks, folder
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.protocol import Experiment, noisiest_first
from docgraph.training.task import Relabel

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def train(
    train: Source | None = None,
    dev: Source | None = None,
    model: str | type[Network] | None = None,
    recipe: str = "default",
    out: str | Path | None = None,
    seed: int | Iterable[int] = 1,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    *,
    data: str | None = None,
    test: Source | None = None,
    head: type[Head] | None = None,
    undirected: bool | None = None,
    refit: bool | None = None,
    resume: bool = False,
    init: str | Path | None = None,
    distant: bool = False,
    curriculum: str | Path | None = None,
    relabel: Relabel | None = None,
    device: str | None = None,
    **settings: Any,
) -> Extractor | Tagger:
    """Train, choose the epoch and threshold on `dev`, and return what `load` does: of several seeds, the median on dev.

    Args:
        train, dev, test: Documents, or paths to read them from. Each replaces that split of the named corpus `data`.
        model, head: "dhg" (the default, unless `init` has another) or "gcgcn"; or your own classes. "tagger"
            gives a `Tagger`, whose settings include `terms` and `weak`.
        out: The run's folder. Without it, nothing stays on disk.
        on_epoch: Gets each line of log.jsonl, as a dict.
        relabel: Changes the labels and their weights in the loss: (layout, gold, weights) -> (gold, weights).
        settings: Those of `--set`: the fields of `models.Recipe` and of the model's `Settings`.

    The others are the flags of `docgraph train`.
    """
    seeds = list(map(operator.index, seed if isinstance(seed, Iterable) else [seed]))  # NumPy's too
    if not seeds or not all(0 <= number < 2**63 for number in seeds) or len(set(seeds)) < len(seeds):
        raise InputError("--seed takes distinct whole numbers from 0 up")
    if not data and (train is None or dev is None):
        raise InputError("name a corpus with --data, or give your own with both --train and --dev")
    if distant and (data != "docred" or train is not None):
        raise InputError("--distant is the training set of --data docred, and excludes --train")
    if out is not None:
        folder.check_free(out := Path(out).expanduser(), resume)
    elif resume or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("resuming, and training with several processes, need a folder: pass `out`")
    if refit is None:  # EoG's protocol, which DHG's paper follows
        refit = data == "cdr" and train is None and dev is None

    given = {"train": train, "dev": dev, "test": test}
    if model == "tagger":
        flags = {"head": head, "init": init, "distant": distant, "curriculum": curriculum, "relabel": relabel}
        if unused := [name for name, value in (flags | {"undirected": undirected}).items() if value]:
            raise InputError(f"a tagger has no setting {', '.join(unused)}: leave that out")
        return _tagger(given, data, recipe, settings, out, seeds, refit, choose_device(device), on_epoch)

    own = [cls for cls in (model, head) if isinstance(cls, type)]
    first = with_history(checkpoint.load(init, own)) if init else None
    where = choose_device(device)
    settings |= {
        key: getattr(value, "__name__", value) for key, value in {"model": model, "loss": head}.items() if value
    }
    local = _recipe(recipe, data, settings, own, first.model.recipe if first else None)
    if out and (out / "run.json").exists() and local.precision == "auto":  # another machine goes on as the first began
        local = replace(local, precision=folder.read_json(out / "run.json").get("precision", "auto"))
    local = replace(local, precision=choose_precision(local.precision, where, local.encoder != "lstm"))
    shared, parser = _without_paths(local, remember=bool(out)), Parser(local.parser, device=where)

    sources, files = _sources(given, data, distant, remember=bool(out))
    schema, documents, held = _checked(sources, first, undirected, refit)
    if local.priors:
        checks.shared_ids(documents)
    scorer = named.scorer(data, schema.undirected)
    if curriculum:
        teacher = checkpoint.load(curriculum, own)
        parsed = Parser(parser_spec(teacher.model.to(where).recipe), device=where)(documents)
        documents = [documents[number] for number in noisiest_first(teacher, parsed)]
    vocabulary, base = (
        (first.model.vocabulary, first.model.base) if first else _base(local, schema.entity_types, documents)
    )
    if local.reads_parses:
        documents, held = parser(documents), parser(held)
    rate = sum(len(document.relations) for document in documents) / sum(map(schema.candidates, documents))

    def start() -> Checkpoint:
        made = Model(shared, schema, vocabulary, base, own)
        for member in made.members:
            member.head.start_from(rate / len(schema.relations))
        if first:
            made.load_state_dict(first.model.state_dict())
        made.to(where).precision = shared.precision
        history: dict[str, Any] = {"seen": first.seen, "refitted": first.refitted} if first else {}
        return Checkpoint(made, corpus=data, files=files, **history)

    say(f"{shared.model} on {where} in {shared.precision}: {len(documents):,} training and {len(held):,} dev documents")
    experiment = Experiment(start, documents, held, scorer, refit, bool(curriculum), own, relabel, on_epoch)
    facts = {"refit": refit, "undirected": schema.undirected, "curriculum": bool(curriculum)}
    digests = {"training data": folder.digest(documents), "dev data": folder.digest(held)}
    with nullcontext(out) if out else tempfile.TemporaryDirectory() as place, _processes(where):
        origin = first and [first.epoch, first.threshold]
        with folder.claim(Path(place), shared, seeds, **facts, **digests, init=origin) as folders:
            for number, path in folders.items():
                experiment.run(number, path)
        saved = checkpoint.load(folder.median(list(folders.values())), own)
    saved.model.to(where).precision = shared.precision
    return Extractor(saved, local.parser)


def _tagger(
    given: dict[str, Source | None],
    data: str | None,
    recipe: str,
    settings: dict[str, Any],
    out: Path | None,
    seeds: list[int],
    refit: bool,
    device: torch.device,
    on_epoch: Callable[[dict[str, Any]], object] | None,
) -> Tagger:
    weak_source = settings.pop("weak", None)
    local = taggers.settings_for(recipe, data, settings)
    sources, files = _sources(given | {"weak": weak_source}, data, False, remember=bool(out))
    documents, weak, held = taggers.checked({split: found[:2] for split, found in sources.items()}, refit)
    lexicon = taggers.lexicon_of(local.terms)
    vocabulary, table = _base(local, (), [*documents, *weak])
    shared = replace(_without_paths(local, bool(out)), terms=Path(local.terms).name)
    say(f"tagger on {device}: {len(documents):,} training and {len(held):,} dev documents")
    history = History(shared, refit=refit, corpus=data, files=files)
    experiment = taggers.Experiment(history, vocabulary, table, lexicon, documents, weak, held, device, on_epoch)
    splits = {"training data": documents, "weak data": weak, "dev data": held}
    digests = {name: folder.digest(split) for name, split in splits.items()}
    with nullcontext(out) if out else tempfile.TemporaryDirectory() as place, _processes(device):
        with folder.claim(Path(place), shared, seeds, refit=refit, **digests) as folders:
            for number, path in folders.items():
                experiment.run(number, path)
        return tagging.load(folder.median(list(folders.values())))


def _sources(
    given: dict[str, Source | None], data: str | None, distant: bool, remember: bool
) -> tuple[dict[str, tuple[str, list[Document], list[str]]], dict[str, list[str]]]:
    """Each split as `read_source` gives it, and the files that a checkpoint names: none for documents."""
    sources = {split: read_source(source, split) for split, source in given.items() if source is not None}
    files = {split: [hide(path, remember) for path in paths] for split, (_, _, paths) in sources.items()}
    for split in sorted({"train", "dev"} - sources.keys()):
        sources[split] = (
            f"{data} {split}",
            named.load(str(data), "distant" if distant and split == "train" else split),
            [],
        )
    return sources, files


def _recipe(name: str, data: str | None, settings: dict[str, Any], own: list[type], init: Recipe | None) -> Recipe:
    if "bfloat16" in settings:  # another way to say it
        mixed = str(settings.pop("bfloat16")).lower()
        settings["precision"] = {"true": "bfloat16", "false": "float32"}.get(mixed, mixed)
    fixed = init.architecture() if init else {}
    model, encoder = (str((fixed | settings).get(*default)) for default in (("model", "dhg"), ("encoder", "lstm")))
    recipes = part(model, Network, own).recipes
    if name not in recipes:
        raise InputError(f"{model} has no recipe {name!r}: choose from {', '.join(recipes)}")
    recipe = replace(recipes[name], model=model, encoder=encoder).adapted(name, data)
    if init:
        recipe = replace(recipe, **fixed) if model == init.model else recipe  # settings are checked against these
        asked, had = (vars(_without_paths(each, False)) for each in (recipe.changed(settings), init))
        if clashes := [key for key in fixed if key in settings and asked[key] != had[key]]:
            raise InputError(f"the --init checkpoint has another {', '.join(clashes)}: leave that setting out")
        recipe = replace(recipe, parser=parser_spec(init) if init.reads_parses else init.parser)
    recipe = replace(recipe.changed(settings), **fixed)
    if init and recipe.reads_parses != init.reads_parses:
        raise InputError(f"the --init checkpoint was trained with --parser {init.parser}: keep that")
    part(recipe.loss, Head, own)
    return recipe


def _without_paths(recipe: AnyRecipe, remember: bool) -> AnyRecipe:
    vectors, encoder = (hide(name, False) if os.path.isabs(name) else name for name in (recipe.vectors, recipe.encoder))
    library, _, name = recipe.parser.partition(":")
    is_folder = library == "spacy" and (os.path.isabs(name) or os.path.isdir(os.path.expanduser(name)))
    parser = f"spacy:{hide(name, remember)}" if is_folder else recipe.parser
    return replace(recipe, vectors=vectors, encoder=encoder, parser=parser)


def _checked(
    sources: dict[str, tuple[str, list[Document], list[str]]],
    first: Checkpoint | None,
    undirected: bool | None,
    refit: bool,
) -> tuple[Schema, list[Document], list[Document]]:
    """The schema, and the training and dev documents that count. A test set's faults show now too, not hours later."""
    names = {split: name for split, (name, _, _) in sources.items()}
    splits = {split: checks.labelled(documents, name) for split, (name, documents, _) in sources.items()}
    if first and first.model.schema.undirected and undirected is False:
        raise InputError("the --init checkpoint's relations have no direction: leave --directed out")
    if undirected is None and first:
        undirected = first.model.schema.undirected
    elif undirected is None and (undirected := checks.looks_undirected(splits["train"])):
        say("relations join the same types in both orders, so they are taken as undirected; --directed overrules that")
    schema = Schema.learn(splits["train"], bool(undirected))
    schema = first.model.schema.continued(schema) if first else schema
    for split, documents in splits.items():
        checks.reachable(documents, schema, names[split])

    prints = set(map(checks.fingerprint, splits["train"]))

    def seen(document: Document) -> bool:
        return checks.fingerprint(document) in prints or bool(first and first.has_seen(document))

    dev = checks.held_out(splits["dev"], seen, names["dev"])
    if "test" in splits:
        prints.update(map(checks.fingerprint, dev if refit else []))
        checks.held_out(splits["test"], seen, names["test"])
    return schema, splits["train"], dev


def _base(recipe: Recipe, types: Iterable[str], documents: list[Document]) -> tuple[Vocabulary, Any]:
    """What a new encoder starts from: a table of word vectors, or a transformer."""
    words = Counter(token for document in documents for token in document.tokens)
    words.update(name.lower() for name in types)  # what masked entities read as
    if recipe.encoder == "lstm":
        tokenizer, table = load_vectors(recipe.vectors, recipe.vector_width, words)
        base = torch.from_numpy(table)
    else:
        tokenizer, base = pretrained.load(recipe.encoder, recipe.lstm_on_layer)
    vocabulary = Vocabulary(tokenizer)
    vocabulary.check_reads(words, recipe.vectors if recipe.encoder == "lstm" else recipe.encoder)
    return vocabulary, base


@contextmanager
def _processes(device: torch.device) -> Iterator[None]:
    """Under torchrun, join the others."""
    joining = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    with torch.cuda.device(device if device.type == "cuda" else -1):
        if joining:  # the first process scores dev while the others wait
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=3))
        try:
            yield
        finally:
            if joining:
                distributed.destroy_process_group()
