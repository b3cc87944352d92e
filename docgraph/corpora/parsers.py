"""Dependency trees over a document's own tokens and sentences, from stanza or spaCy, cached on disk."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib import metadata
from itertools import pairwise
from pathlib import Path

from tqdm import tqdm

from docgraph.cache import cache_folder
from docgraph.document import Document
from docgraph.errors import InputError

CHOICES = "stanza[:PACKAGE], spacy:NAME_OR_FOLDER or none"
BATCH = 256  # sentences parsed, and saved, at a time

Sentence = tuple[str, ...]
Tree = list[int]  # each token's head in its sentence, -1 for the root
Pipeline = Callable[[list[list[str]]], list[Tree]]


class Parser:
    """Fills `Document.heads`. Its library is imported and its model loaded only when a sentence is not in the cache."""

    def __init__(self, spec: str, cache: bool = True, device: object = None) -> None:
        """stanza runs on `device`, or on a GPU if there is one."""
        self.spec, self.cache, self.device = spec, cache, None if device is None else str(device)
        self.library, _, self.model = spec.partition(":")
        if spec not in ("none", "stanza") and not (self.library in ("stanza", "spacy") and self.model):
            raise InputError(f"{spec!r} is not a parser: choose {CHOICES}")

    def __reduce__(self) -> tuple[type, tuple[str, bool, str | None]]:
        return Parser, (self.spec, self.cache, self.device)  # a copy loads its own model

    def __call__(self, documents: Sequence[Document]) -> list[Document]:
        if self.spec == "none":
            return list(documents)
        sentences = list(dict.fromkeys(d.tokens[start:end] for d in documents for start, end in pairwise(d.borders)))
        trees: dict[Sentence, Tree] = {}
        if self.cache:
            trees = self._through_cache(sentences)
        else:
            for batch in self._parse(sentences):
                trees |= batch
        return [_with_heads(document, trees) for document in documents]

    def _through_cache(self, sentences: list[Sentence]) -> dict[Sentence, Tree]:
        with _database() as database:
            # Where the model is absent, as on a machine that was given a copy of the cache, its last version serves.
            last = database.execute("SELECT version FROM parsers WHERE spec = ?", [self.spec]).fetchone()
            version = self._version or (last[0] if last else "")
            keys = {s: hashlib.sha256(json.dumps([self.spec, version, s]).encode()).digest()[:16] for s in sentences}
            trees = {}
            for sentence, key in keys.items():
                if row := database.execute("SELECT heads FROM trees WHERE key = ?", [key]).fetchone():
                    trees[sentence] = json.loads(row[0])
            for batch in self._parse([sentence for sentence in sentences if sentence not in trees]):
                trees |= batch
                with database:  # one transaction a batch, so that a killed run keeps what it has parsed
                    rows = [(keys[sentence], json.dumps(tree)) for sentence, tree in batch.items()]
                    database.executemany("INSERT OR IGNORE INTO trees VALUES (?, ?)", rows)
                    database.execute("REPLACE INTO parsers VALUES (?, ?)", [self.spec, version])
        return trees

    def _parse(self, sentences: list[Sentence]) -> Iterator[dict[Sentence, Tree]]:
        with tqdm(total=len(sentences), desc="parsing", unit=" sentences", delay=2, leave=False, disable=None) as bar:
            for start in range(0, len(sentences), BATCH):
                batch = sentences[start : start + BATCH]
                # Parsers drop or split tokens with white space in them.
                trees = self._pipeline([["_".join(token.split()) or "_" for token in sentence] for sentence in batch])
                if list(map(len, trees)) != list(map(len, batch)):
                    raise InputError(f"parser {self.spec} merges or splits tokens: pass another --parser")
                yield dict(zip(batch, map(_one_root, trees), strict=True))
                bar.update(len(batch))

    @cached_property
    def _pipeline(self) -> Pipeline:
        try:
            return _stanza(self.model or "default", self.device) if self.library == "stanza" else _spacy(self.model)
        except Exception as error:  # the libraries have no common error for a model that is absent or damaged
            cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            raise InputError(
                f"cannot load parser {self.spec} ({cause}): install it, or pass --parser {CHOICES}"
            ) from error

    @cached_property
    def _version(self) -> str | None:
        """What the parses depend on: a model folder's contents, or an installed package's version."""
        folder = Path(self.model).expanduser()
        if self.library == "spacy" and folder.is_dir():
            digest = hashlib.sha256()
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                digest.update(path.read_bytes())
            return digest.hexdigest()
        try:
            return metadata.version(self.model if self.library == "spacy" else "stanza")
        except metadata.PackageNotFoundError:
            return None


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "parses.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS parsers (spec TEXT PRIMARY KEY, version TEXT)")
            database.execute("CREATE TABLE IF NOT EXISTS trees (key BLOB PRIMARY KEY, heads TEXT) WITHOUT ROWID")
            yield database
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"{path}: cannot use the cache of parses ({error}); delete it, or set XDG_CACHE_HOME to another folder"
        ) from error


def _stanza(package: str, device: str | None) -> Pipeline:
    import stanza

    options = dict(processors="tokenize,pos,lemma,depparse", tokenize_pretokenized=True, logging_level="ERROR")
    load = partial(stanza.Pipeline, "en", package=package, device=device, **options)
    try:
        nlp = load(download_method="reuse_resources")  # which needs no network
    except Exception as error:  # the list of models may be one that an older stanza left
        try:
            nlp = load(download_method="download_resources")
        except OSError:  # with no network, the first error says more
            raise error from None
    return lambda sentences: [[word.head - 1 for word in sentence.words] for sentence in nlp(sentences).sentences]


def _spacy(model: str) -> Pipeline:
    import spacy
    from spacy.tokens import Doc

    nlp = spacy.load(Path(model).expanduser() if model.startswith("~") else model)
    parsers = [i for i, name in enumerate(nlp.pipe_names) if "token.head" in nlp.get_pipe_meta(name).assigns]
    if not parsers:
        raise ValueError("the pipeline has no dependency parser")
    nlp.select_pipes(enable=nlp.pipe_names[: parsers[-1] + 1])

    def parse(sentences: list[list[str]]) -> list[Tree]:
        docs = (Doc(nlp.vocab, words, sent_starts=[i == 0 for i in range(len(words))]) for words in sentences)
        return [[-1 if token.head.i == token.i else token.head.i for token in doc] for doc in nlp.pipe(docs)]

    return parse


def _one_root(heads: Tree) -> Tree:
    """spaCy may leave several roots in a sentence: the later ones hang from the first."""
    root = heads.index(-1)
    return [root if head == -1 and i != root else head for i, head in enumerate(heads)]


def _with_heads(document: Document, trees: dict[Sentence, Tree]) -> Document:
    heads = (
        -1 if head == -1 else start + head
        for start, end in pairwise(document.borders)
        for head in trees[document.tokens[start:end]]
    )
    return replace(document, heads=tuple(heads))
