"""`docgraph.evaluate`: a trained model's scores on labelled documents that it has not seen."""

import os
import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from docgraph import tagging
from docgraph.atomic import replacing
from docgraph.cache import reveal
from docgraph.corpora import named
from docgraph.corpora.parsers import Parser
from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.extractor import NO_TAGGER, Extractor, load, ready_tagger
from docgraph.formats.docred import render, write_submission
from docgraph.formats.files import read_all
from docgraph.tagging.scores import annotated, respelt, score
from docgraph.tagging.tagger import History, Tagger
from docgraph.training import checkpoint, checks, folder
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.predict import predict

Source = str | os.PathLike | Document | Iterable[str | os.PathLike | Document]
Scores = dict[str, Any]


class Evaluation(NamedTuple):
    scores: dict[str, Scores]  # by checkpoint
    checkpoint: Checkpoint | History  # one of them
    name: str  # of what was scored
    paper: Scores | None


def evaluate(
    model: Extractor | Tagger | str | Path,
    documents: Source | None = None,
    *,
    data: str | None = None,
    split: str | None = None,
    raw: bool = False,
    **loading: Any,
) -> Scores:
    """The object that `docgraph eval --json` prints.

    Args:
        model: A loaded model or tagger, or what `load` takes, with `loading`. A folder of seeds gives their mean, with
            "deviation" and each of the "seeds" beside it.
        documents: Documents, or paths to read them from. Without them, the `split` of the named corpus `data`: by
            default the test set of the model's own data if it has labels, and else its dev set.
        raw: Find the mentions with the model's tagger, and ignore those of the documents.
    """
    return combined(examine(model, documents, data, split, raw, **loading).scores)


def examine(
    model: Extractor | Tagger | str | Path,
    documents: Source | None,
    data: str | None,
    split: str | None,
    raw: bool = False,
    **loading: Any,
) -> Evaluation:
    if documents is not None and (split or data):
        raise InputError("--split chooses a part of a named corpus: leave it out when --data is a file")
    runs: list[Any] = [model]
    if not isinstance(model, Extractor | Tagger) and os.path.isdir(os.path.expanduser(model)):
        runs = folder.seeds_of(Path(model).expanduser())
    extractor = _opened(runs[0], loading)
    saved = extractor.checkpoint
    corpus = data or saved.corpus
    files = saved.files if corpus == saved.corpus else {}
    if documents is None:
        split = split or ("test" if has_test(corpus, files) else "dev")
        name, found = read_split(corpus, files, split)
    else:
        name, found, _ = read_source(documents, "the input")
    if split == "dev" and saved.refit and corpus == saved.corpus and isinstance(runs[0], Path):
        runs = list(map(folder.selection_of, runs))
        extractor = _opened(runs[0], loading)
    if isinstance(extractor, Tagger):
        found = checks.held_out(annotated(found, name, extractor.types), extractor.checkpoint.has_seen, name)
        scores = {str(run): score(extractor if run is runs[0] else tagging.load(run), found) for run in runs}
        return Evaluation(scores, extractor.checkpoint, name, None)
    found = checks.labelled(found, name)
    found = checks.held_out(found, with_history(extractor.checkpoint).has_seen, name)
    checks.reachable(found, extractor.schema, name)
    scorer = named.scorer(corpus, extractor.schema.undirected, None if documents is None else found)
    if raw or loading.get("tagger"):
        if not extractor.tags:
            raise InputError(f"--raw needs a tagger, but {NO_TAGGER}")
        tagger = extractor.own_tagger or ready_tagger()
        found = checks.held_out(annotated(found, name), tagger.checkpoint.has_seen, f"{name}, for the tagger,")
        tagged, name, raw = tagger(found), f"{name} from raw text", True
    scores = {}
    for run in runs:
        extractor = extractor if run is runs[0] else load(run, **loading)
        predicted = predictions(extractor, tagged if raw else found)
        scores[str(run)] = scorer.score(found, respelt(predicted, found, tagger) if raw else predicted)
    paper = None if raw else extractor.model.recipe.published(corpus, split or "")
    return Evaluation(scores, extractor.checkpoint, name, paper)


def _opened(run: Extractor | Tagger | str | Path, loading: dict[str, Any]) -> Extractor | Tagger:
    if isinstance(run, Extractor | Tagger):
        if loading:
            raise InputError(f"{', '.join(loading)} cannot change a loaded model: see the arguments of docgraph.load")
        return run
    return tagging.load(run) if tagging.is_tagger(run) else load(run, **loading)


def recorded(out: Path) -> Evaluation:
    """The dev scores that a run wrote down."""
    runs = list(map(folder.selection_of, folder.seeds_of(out)))
    saved = tagging.load(runs[0]).checkpoint if tagging.is_tagger(runs[0]) else checkpoint.load(runs[0])
    name = _name(saved.corpus, saved.files, "dev")
    scores = {str(run): folder.read_json(run / "dev.json") for run in runs}
    paper = None if isinstance(saved, History) else saved.model.recipe.published(saved.corpus, "dev")
    return Evaluation(scores, saved, name, paper)


def submit(
    model: str, output: Path, documents: Source | None, data: str | None, split: str | None, **loading: Any
) -> None:
    """Write the predictions for DocRED's test set, as CodaLab takes them."""
    if output.exists():  # it may be one of the corpus's own files
        raise InputError(f"{output} exists: remove it, or give --submission another name")
    extractor = load(model, **loading)
    corpus, files = (data, {}) if data else (extractor.checkpoint.corpus, extractor.checkpoint.files)
    found = read_source(documents, "")[1] if documents else read_split(corpus, files, split or "test")[1]
    with replacing(output) as temporary, temporary.open("w", encoding="utf-8") as file:
        write_submission((render(*result) for result in extractor.stream(found)), file)


def predictions(extractor: Extractor, documents: list[Document]) -> list[list[Prediction]]:
    """Through the cache of parses. A relation that the model keeps to itself counts only where the labels have it."""
    found = predict(
        extractor.model, Parser(extractor.parser.spec, device=extractor.model.device)(documents), extractor.threshold
    )
    wanted = {name.casefold() for name in extractor.checkpoint.shown or extractor.schema.relations}
    wanted |= {relation.type.casefold() for document in documents for relation in document.relations}
    return [[p for p in each if p.relation.casefold() in wanted] for each in found]


def combined(scores: dict[str, Scores]) -> Scores:
    runs = list(scores.values())
    if len(runs) == 1:
        return runs[0]

    def each(function: Callable[[list[float]], float], values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            keys = [key for key in values[0] if all(key in value for value in values)]
            return {key: each(function, [value[key] for value in values]) for key in keys}
        return values[0] if isinstance(values[0], str) else function(values)

    seeds = {next(part for part in Path(run).parts[::-1] if part.startswith("seed-")): scores[run] for run in scores}
    return each(statistics.mean, runs) | {"deviation": each(statistics.stdev, runs), "seeds": seeds}


def has_test(corpus: str | None, files: dict[str, list[str]]) -> bool:
    """Whether there is a labelled test set. DocRED's labels are not public."""
    return "test" in files or corpus not in (None, "docred")


def read_source(source: Source, default_name: str) -> tuple[str, list[Document], list[str]]:
    """Its name, its documents, and its paths if it is made of files alone."""
    items = [source] if isinstance(source, str | os.PathLike | Document) else list(source)
    if odd := [item for item in items if not isinstance(item, str | os.PathLike | Document)]:
        raise InputError(f"{default_name} holds {odd[0]!r:.40}: give documents or paths")
    documents = [found for item in items for found in ([item] if isinstance(item, Document) else read_all([item]))]
    paths = [] if any(isinstance(item, Document) for item in items) else list(map(str, items))
    return " + ".join(paths) or default_name, documents, paths


def read_split(corpus: str | None, files: dict[str, list[str]], split: str) -> tuple[str, list[Document]]:
    if split in files:
        if not (paths := list(map(reveal, files[split]))):
            raise InputError(f"this model's {split} set was given as documents: pass them again, or --data FILE")
        if absent := [path for path in paths if not os.path.exists(path)]:
            raise InputError(f"this model's {split} set, {absent[0].rsplit('@', 1)[0]}, is not here: pass --data FILE")
        return _name(corpus, files, split), read_all(paths)
    if corpus is None:
        raise InputError(f"this model was trained on files, and has no {split} set: pass --data FILE")
    return _name(corpus, files, split), named.load(corpus, split)


def _name(corpus: str | None, files: dict[str, list[str]], split: str) -> str:
    return (
        f"{Path(files[split][0]).name.rsplit('@', 1)[0]} (given as {split})" if split in files else f"{corpus} {split}"
    )


def with_history(saved: Checkpoint) -> Checkpoint:
    """Format 1 does not remember its training documents, so they are read again if they are at hand."""
    if not saved.seen and ("train" in saved.files or named.at_hand(saved.corpus, "train")):
        with suppress(InputError):
            return replace(saved, seen=set(map(checks.fingerprint, read_split(saved.corpus, saved.files, "train")[1])))
    return saved
