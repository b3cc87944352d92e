"""Long documents are read a passage at a time.

A model learns to weigh an entity against the few others of an abstract, and among a hundred it finds nothing. So a
long document is cut where its words and entities change, and a pair takes its best score in any passage.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from docgraph.document import Document, Entity, Mention, Prediction
from docgraph.evidence import sentences_of

WHOLE = 900  # tokens. A document of up to this many is never cut, which covers abstracts and all of DocRED
FEW = 8  # entities. Nor is a document with no more than these, however far apart they stand
SENTENCES = 48  # between two cuts, at most
BRIDGE = 2  # sentences on either side of a cut, which are read together once more
# The language model that places the cuts. These were chosen on CDR's dev abstracts, joined 5, 20 and 100 at a time.
SMOOTHING = 400  # how many words' worth of the whole document's frequencies a passage starts from
LEAST_WORDS = 2_500  # the frequencies of a shorter document would make its own topics look common
REPEATS = 8  # later repeats of a word add little
CUT_COST = 4.0  # in nats


@dataclass(frozen=True)
class Passage:
    document: Document
    start: int  # the number of its first sentence in the whole document
    repeats: tuple[frozenset[str], ...] = ()  # for a bridge, the entity ids of the two passages that it joins


def predict_by_passage(
    predict: Callable[[Sequence[Document]], list[list[Prediction]]], documents: Sequence[Document], longest: int
) -> list[list[Prediction]]:
    """`predict`, for documents of any length. A model reads whole what is not far past the `longest` that it learnt."""
    split = [passages(document, max(WHOLE, longest + longest // 4)) for document in documents]
    found = iter(predict([passage.document for parts in split for passage in parts]))
    return [
        next(found) if len(parts) == 1 else _merged(document, parts, list(islice(found, len(parts))))
        for document, parts in zip(documents, split, strict=True)
    ]


def passages(document: Document, whole: int = WHOLE) -> list[Passage]:
    """Runs of sentences that cover the document, and bridges over the cuts, for the pairs that these parted."""
    if len(document.tokens) <= whole or len(document.entities) <= FEW:
        return [Passage(document, 0)]
    sentence_of = np.repeat(np.arange(len(document.borders) - 1), np.diff(document.borders)).tolist()
    mentions: list[list[tuple[Entity, Mention]]] = [[] for _ in document.borders[1:]]
    for entity in document.entities:
        for mention in entity.mentions:
            mentions[sentence_of[mention.start]].append((entity, mention))
    cuts = _needed(_cuts(np.array(document.borders), *_terms(document, sentence_of), whole), mentions)
    parts = [Passage(_excerpt(document, mentions, start, end), start) for start, end in pairwise(cuts)]
    ids = [frozenset(entity.id for entity in part.document.entities) for part in parts]
    for before, cut, after, left, right in zip(cuts, cuts[1:], cuts[2:], ids, ids[1:], strict=False):
        if left & right:  # otherwise the topic has changed, and a bridge would only blame bystanders
            start, end = max(before, cut - BRIDGE), min(after, cut + BRIDGE)
            parts.append(Passage(_excerpt(document, mentions, start, end), start, (left, right)))
    return parts


def _terms(document: Document, sentence_of: list[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each distinct (term, sentence), sorted. A term is a word's first six letters; an entity counts as two."""
    numbers: dict[str, int] = {}
    words = [numbers.setdefault(t[:6].lower(), len(numbers)) if t[:1].isalpha() else -1 for t in document.tokens]
    chains = [
        (len(numbers) + 2 * number + copy, sentence_of[mention.start])
        for number, entity in enumerate(document.entities)
        for mention in entity.mentions
        for copy in range(2)
    ]
    term, sentence = np.hstack([[words, sentence_of], np.array(chains, np.int64).reshape(-1, 2).T])
    return np.divmod(np.unique((term * len(document.borders) + sentence)[term >= 0]), len(document.borders))


def _cuts(borders: NDArray[np.int64], term: NDArray[np.int64], sentence: NDArray[np.int64], whole: int) -> list[int]:
    """The likeliest borders of passages, in sentences, if each has its own word frequencies (Utiyama and Isahara 2001).

    A term that a passage has had k times among n gets the chance (k + prior) / (n + SMOOTHING).
    """
    count = len(borders) - 1
    prior = SMOOTHING * np.bincount(term)[term] / max(len(term), LEAST_WORDS)
    gain = np.zeros((count, SENTENCES))  # [s, g] what the numerators of sentence s gain in a passage from s - g on
    for k in range(1, REPEATS + 1):
        gap = sentence[k:] - sentence[:-k]
        at = np.flatnonzero((term[k:] == term[:-k]) & (gap < SENTENCES))
        np.add.at(gain, (sentence[at + k], gap[at]), np.log1p(1 / (k - 1 + prior[at])))
    gain = gain.cumsum(1)
    before = np.append(0, np.bincount(sentence, minlength=count).cumsum())  # terms before each sentence
    cost = CUT_COST + np.append(0, np.log1p(np.arange(len(term)) / SMOOTHING).cumsum())  # the denominators, by n
    earliest = np.searchsorted(borders, borders - whole)

    best, gains, back = np.zeros(count + 1), np.zeros(count), [0]
    for end in range(1, count + 1):
        first = min(end - 1, max(end - SENTENCES, earliest[end]))  # a sentence is never cut, however long
        gains[first:end] += gain[end - 1, : end - first][::-1]
        scores = best[first:end] + gains[first:end] - cost[before[end] - before[first:end]]
        best[end] = scores.max()
        back.append(int(first + scores.argmax()))
    cuts = [count]
    while cuts[-1]:
        cuts.append(back[cuts[-1]])
    return cuts[::-1]


def _needed(cuts: list[int], mentions: list[list[tuple[Entity, Mention]]]) -> list[int]:
    """Sentences that hold no pair are no passage: they join a neighbour, where a lone entity may find a partner."""
    kept: list[int] = []
    held: set[str] = set()
    for start, end in pairwise(cuts):
        ids = {entity.id for sentence in mentions[start:end] for entity, _ in sentence}
        if not kept or (len(held) > 1 and (len(ids) > 1 or ids - held)):
            kept.append(start)
            held = set()
        held |= ids
    if len(held) < 2 and len(kept) > 1:
        kept.pop()
    return [*kept, cuts[-1]]


def _excerpt(document: Document, mentions: list[list[tuple[Entity, Mention]]], start: int, end: int) -> Document:
    """Some sentences as a document of their own, with all that a model reads."""
    first, last = document.borders[start], document.borders[end]
    found: dict[tuple[str, str], list[Mention]] = defaultdict(list)
    for sentence in mentions[start:end]:
        for entity, mention in sentence:
            found[entity.id, entity.type].append(Mention(mention.start - first, mention.end - first, mention.text))
    entities = sorted(found.items(), key=lambda item: (item[1][0].start, item[1][0].end, item[0]))
    return Document(
        document.id,
        document.tokens[first:last],
        tuple(border - first for border in document.borders[start : end + 1]),
        tuple(Entity(*key, tuple(group)) for key, group in entities),
        heads=document.heads and tuple(head - first if head >= 0 else -1 for head in document.heads[first:last]),
    )


def _merged(document: Document, parts: list[Passage], found: list[list[Prediction]]) -> list[Prediction]:
    """Each relation with its best score and that passage's evidence, in the whole document's terms; best first."""
    entities = {entity.id: entity for entity in document.entities}
    sentences = {entity.id: sentences_of(document, entity) for entity in document.entities}
    best: dict[tuple[str, str, str], Prediction] = {}
    scored = [(prediction, part) for part, group in zip(parts, found, strict=True) for prediction in group]
    for prediction, part in sorted(scored, key=lambda item: -item[0].score):
        head, tail = prediction.head.id, prediction.tail.id
        if (head, tail, prediction.relation) not in best and not any({head, tail} <= ids for ids in part.repeats):
            best[head, tail, prediction.relation] = replace(
                prediction,
                head=entities[head],
                tail=entities[tail],
                sentences=tuple(sorted(sentences[head] & sentences[tail])),
                evidence=tuple(part.start + number for number in prediction.evidence),
            )
    return list(best.values())
