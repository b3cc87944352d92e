"""What the model is shown: abstracts, varied each time, and short texts; and how far each label is trusted."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from docgraph import Document
from docgraph.corpora import named
from docgraph.models.batch import Layout
from scripts.ready.corpora import Sentence, has_pair, joined, sentences
from scripts.ready.statements import WRITTEN, Statements

# The weight in the loss of a pair with no label, as (CID, treats). CDR has no labels for treats, and CTD misses much.
UNLABELLED = {"cdr": (1, 0.1), "biored": (1, 1), "distant": (0.4, 0.3), "silent": (0.15, 0.12), "statement": (1, 1)}
BROADER = 0.8  # of a pair whose disease is a MeSH ancestor of a labelled one: true, but wrong by CDR's rules
SHORT = 0.6  # of a short text, against an abstract
DOUBT = re.compile(
    r"\b(whether|if|aim|objective|purpose|investigat|evaluat|examin|assess|determin|stud|hypothes)", re.I
)
DENIALS = {
    r"(?<![-\w])(caused|produced)(?! by)": "did not cause|did not produce|caused no|failed to produce",
    r"\b(causes|induces|produces)\b(?! of)": "does not cause|does not induce|causes no",
    r"\b(was|were|is|are) (associated|related|caused|induced|observed|seen|reported|noted)\b": r"\1 not \2|\1 never \2",
    r"\b(developed|experienced)\b": "did not develop|never experienced",
    r"\b(resulted in|led to)\b": "did not result in|did not lead to",
    r"\b(can|may) (cause|induce)\b": r"does not \2|is unlikely to \2",
}


class Lessons:
    def __init__(self, abstracts: Sequence[Document], rng: random.Random) -> None:
        """Names and short texts are taken from the `abstracts`."""
        self.rng, self.mesh = rng, named.scorer("cdr")
        mentions = {
            (e.type, m.text) for d in abstracts if d.id.startswith("cdr") for e in d.entities for m in e.mentions
        }
        names = {
            kind: sorted(n for t, n in mentions if t == kind and len(n) > 3 and "]" not in n)
            for kind in ("Chemical", "Disease")
        }
        self.statements = Statements(names, rng)
        self.excerpts: list[Document] = []
        self.denials: list[Document] = []
        self.alone: dict[str, list[Sentence]] = {kind: [] for kind in names}  # sentences with one type of entity
        for abstract in abstracts:
            parts = sentences(abstract)
            for part in parts:
                if len(kinds := {kind for _, _, kind, _ in part.mentions}) == 1 and len(part.text) < 140:
                    self.alone[kinds.pop()].append(part)
            for excerpt in _excerpts(abstract, parts):
                self.excerpts.append(excerpt)
                self.denials += self._denied(excerpt)

    def abstract(self, document: Document) -> Document:
        """Without some words, nor some of the sentences that mention nothing, and at times with a written claim."""
        rng, (title, *rest) = self.rng, sentences(document)
        kept = 0.75 if document.id.startswith("cdr") else 0.3
        parts, relations = [title, *(s for s in rest if s.mentions or rng.random() < kept)], list(document.relations)
        if rng.random() < 0.2:
            claim, stated = self.statements.about(
                rng.choice([e for e in document.entities if e.type == "Chemical" for _ in e.mentions])
            )
            parts.insert(rng.randint((len(parts) + 1) // 2, len(parts)), claim)
            relations += stated
        varied = joined(document.id, parts, relations)
        hidden = (
            "[UNK]" if len(token) > 3 and rng.random() < 0.12 else token for token in varied.tokens
        )  # never "not"
        return replace(varied, tokens=tuple(hidden))

    def short_texts(self, count: int) -> list[Document]:
        kinds = (
            self.statements.document,
            self._unrelated,
            lambda: self.rng.choice(self.excerpts),
            lambda: self.rng.choice(self.denials),
        )
        return list(filter(has_pair, (kind() for kind in self.rng.choices(kinds, [85, 4, 9, 2], k=count))))

    def relabel(self, layout: Layout, gold: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        weights, labelled = np.ones(gold.shape, np.float32), gold.any(1).tolist()
        broader = [
            self.mesh.ignored(replace(d, relations=tuple(r for r in d.relations if r.type == "CID")))
            for d in layout.documents
        ]
        for row, (head, tail) in enumerate(zip(layout.pair_head, layout.pair_tail, strict=True)):
            number, pair = layout.entity_document[head], (layout.entities[head].id, layout.entities[tail].id)
            document = layout.documents[number]
            source, _, name = document.id.partition(":")
            if not labelled[row] and not any(map(WRITTEN.fullmatch, pair)):
                weights[row] = UNLABELLED[source]
            if pair in broader[number]:
                weights[row, 0] *= BROADER
            if any((r.head, r.tail, r.type) == (*pair, "unsure") for r in document.relations):
                weights[row] = 0
            if not name:
                weights[row] *= SHORT
        return gold, torch.from_numpy(weights)

    def _unrelated(self) -> Document:
        """A sentence on a chemical and one on a disease, from different abstracts."""
        parts = [self.rng.choice(group) for group in self.alone.values()]
        return joined("statement", self.rng.sample(parts, 2), ())

    def _denied(self, excerpt: Document) -> Iterator[Document]:
        """A sentence that states one cause, with its verb denied."""
        part = sentences(excerpt)[0]
        if (
            len(excerpt.borders) > 2
            or len(excerpt.entities) > 2
            or [r.type for r in excerpt.relations] != ["CID"]
            or re.search(r"-induced|\bno", part.text)
        ):
            return
        for pattern, choices in DENIALS.items():
            verb = re.search(pattern, part.text)
            if verb and not any(start < verb.end() and verb.start() < end for start, end, *_ in part.mentions):
                for denial in map(verb.expand, choices.split("|")):
                    moved = [len(denial) - len(verb[0]) if start > verb.start() else 0 for start, *_ in part.mentions]
                    mentions = [
                        (a + by, b + by, kind, key) for by, (a, b, kind, key) in zip(moved, part.mentions, strict=True)
                    ]
                    text = part.text[: verb.start()] + denial + part.text[verb.end() :]
                    yield joined("statement", [Sentence(text, mentions)], ())
                return


def _excerpts(abstract: Document, parts: list[Sentence]) -> Iterator[Document]:
    """Single sentences whose labels are fairly sure: each related pair in them is in the title, or meets only there."""
    pairs = [
        set(product(*({key for *_, t, key in part.mentions if t == kind} for kind in ("Chemical", "Disease"))))
        for part in parts
    ]
    meetings = Counter(pair for group in pairs for pair in group)
    for number, (part, group) in enumerate(zip(parts, pairs, strict=True)):
        stated = [r for r in abstract.relations if (r.head, r.tail) in group]
        sure = number == 0 or all(meetings[r.head, r.tail] == 1 for r in stated)
        if stated and sure and len(part.text) < 220 and not DOUBT.search(part.text):
            yield joined(abstract.id.partition(":")[0], [part], stated)
