"""Micro precision, recall and F1 over (document, head, tail, relation), as each corpus defines them. All in percent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from docgraph.document import Document, Prediction
from docgraph.evidence import sentences_of

Fact = tuple[str, str, str]  # head, tail, relation


class Outcome(NamedTuple):
    """One fact that is gold, predicted or both."""

    relation: str
    gold: bool
    predicted: bool
    intra: bool  # its entities share a sentence
    ignored: bool  # the hypernym filter removes it
    known: bool  # it is correct, and the training set holds it
    evidence: int  # the number of its gold evidence sentences


@dataclass(frozen=True)
class Scorer:
    undirected: bool = False
    mesh: Mapping[str, Sequence[str]] | None = None  # id -> MeSH tree numbers, for CDR's hypernym filter
    known: Set[Fact] | None = None  # training facts by mention name, for DocRED's Ign F1
    names: Mapping[str, str] = field(default_factory=dict)  # relation -> readable name

    def ignored(self, document: Document) -> set[tuple[str, str]]:
        """The negative pairs whose tail is a MeSH ancestor of a gold tail of the same head. This reads the labels."""
        if self.mesh is None:
            return set()
        gold = {(relation.head, relation.tail) for relation in document.relations}
        return {
            (head, entity.id)
            for head, tail in gold
            for number in self.mesh.get(tail.removeprefix("MESH:"), ())
            for entity in document.entities
            if number.startswith(tuple(self.mesh.get(entity.id.removeprefix("MESH:"), ())))
        } - gold

    def score(self, documents: Sequence[Document], predictions: Sequence[Sequence[Prediction]]) -> dict[str, Any]:
        """Every figure that applies, as `eval.py --json` prints it."""
        outcomes = [o for pair in zip(documents, predictions, strict=True) for o in self._outcomes(*pair)]
        unread = [Outcome("", True, False, False, False, False, 0)] * sum(d.unread_relations for d in documents)
        scores = _by_span(outcomes + unread)
        if self.mesh is not None:
            scores["filtered"] = _by_span([o for o in outcomes + unread if not o.ignored])
        if self.known is not None:
            precision = _measure([o for o in outcomes if not o.known])["precision"]
            scores["ign_f1"] = _harmonic_mean(precision, scores["recall"])

        by_relation, by_evidence = defaultdict(list), defaultdict(list)
        for outcome in outcomes:
            by_relation[outcome.relation].append(outcome)
            if outcome.gold:
                by_evidence[outcome.evidence].append(outcome)
        if len(by_relation) > 1:
            spelling = {p.relation.casefold(): p.relation for found in predictions for p in found}
            spelling |= {r.type.casefold(): r.type for document in documents for r in document.relations}
            names = {relation.casefold(): name for relation, name in self.names.items()}
            gold = {relation: sum(o.gold for o in group) for relation, group in by_relation.items()}
            scores["relations"] = {
                spelling[r]: {"name": names.get(r, spelling[r]), **_measure(by_relation[r]), "gold": gold[r]}
                for r in sorted(gold, key=lambda r: (-gold[r], r))
            }
        if any(by_evidence):
            scores["evidence_f1"] = self._evidence_f1(documents, predictions)
            scores["evidence"] = {
                str(sentences): {"recall": _measure(group)["recall"], "gold": len(group)}
                for sentences, group in sorted(by_evidence.items())
            }
        return scores

    def f1(self, document: Document, predictions: Sequence[Prediction]) -> float:
        """One document's F1, filtered where there is a filter; 0 when nothing is correct."""
        return _measure([o for o in self._outcomes(document, predictions) if not o.ignored])["f1"]

    def best_threshold(
        self, documents: Sequence[Document], predictions: Sequence[Sequence[Prediction]], floor: float = 0.0
    ) -> tuple[float, float]:
        """The cut `score >= threshold` with the best F1, and that F1. It is (0.5, 0) when nothing is correct.

        It lies midway between two scores, or between the lowest and the `floor` below which none was given.
        """
        scores, correct, total = [], [], 0
        for document, found in zip(documents, predictions, strict=True):
            gold, ignored = self._gold(document), self._ignored_pairs(document)
            total += len(gold) + document.unread_relations
            for fact, score in self._predicted(found).items():
                if fact[:2] not in ignored:
                    scores.append(score)
                    correct.append(fact in gold)
        if not any(correct):
            return 0.5, 0.0
        cuts, level = np.unique(-np.array(scores, dtype=np.float64), return_inverse=True)  # equal scores stay together
        f1 = 200 * np.bincount(level, weights=correct).cumsum() / (np.bincount(level).cumsum() + total)
        best = int(f1.argmax())
        return float(-np.append(cuts, -floor)[best : best + 2].mean()), float(f1[best])

    def _evidence_f1(self, documents: Sequence[Document], predictions: Sequence[Sequence[Prediction]]) -> float:
        """DocRED's: over the sentences cited for all predictions, of which only a correct one's can be right."""
        right = total = 0
        for document, found in zip(documents, predictions, strict=True):
            gold = self._gold(document)
            cited = {self._fact(p): set(p.evidence) for p in found}
            right += sum(len(sentences.intersection(gold.get(fact, ()))) for fact, sentences in cited.items())
            total += sum(map(len, [*cited.values(), *gold.values()]))
        return 200 * right / total

    def _fact(self, p: Prediction) -> Fact:
        return *self._pair(p.head.id, p.tail.id), p.relation.casefold()

    def _pair(self, head: str, tail: str) -> tuple[str, str]:
        return (tail, head) if self.undirected and tail < head else (head, tail)

    def _ignored_pairs(self, document: Document) -> set[tuple[str, str]]:
        return {self._pair(*pair) for pair in self.ignored(document)}

    def _gold(self, document: Document) -> dict[Fact, set[int]]:
        """Each distinct gold fact, with its evidence."""
        gold: dict[Fact, set[int]] = {}
        for r in document.relations:
            gold.setdefault((*self._pair(r.head, r.tail), r.type.casefold()), set()).update(r.evidence)
        return gold

    def _predicted(self, predictions: Sequence[Prediction]) -> dict[Fact, float]:
        """Each distinct predicted fact, with its highest score."""
        ascending = sorted(predictions, key=lambda p: p.score)
        return {self._fact(p): p.score for p in ascending}

    @cached_property
    def _known(self) -> set[Fact]:
        return {(*self._pair(head, tail), relation.casefold()) for head, tail, relation in self.known or ()}

    def _outcomes(self, document: Document, predictions: Sequence[Prediction]) -> list[Outcome]:
        gold, predicted, ignored = self._gold(document), self._predicted(predictions), self._ignored_pairs(document)
        sentences = {e.id: sentences_of(document, e) for e in document.entities}
        names = {e.id: {m.text for m in e.mentions} for e in document.entities}
        outcomes = []
        for fact in gold.keys() | predicted.keys():
            head, tail, relation = fact
            intra = not sentences.get(head, set()).isdisjoint(sentences.get(tail, ()))
            by_name = ((*self._pair(h, t), relation) for h in names.get(head, ()) for t in names.get(tail, ()))
            known = fact in gold and fact in predicted and not self._known.isdisjoint(by_name)
            evidence = len(gold.get(fact, ()))
            outcomes.append(
                Outcome(relation, fact in gold, fact in predicted, intra, (head, tail) in ignored, known, evidence)
            )
        return outcomes


def _harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _measure(outcomes: Sequence[Outcome]) -> dict[str, float]:
    correct = sum(o.gold and o.predicted for o in outcomes)
    return measure(correct, sum(o.predicted for o in outcomes), sum(o.gold for o in outcomes))


def measure(correct: int, predicted: int, gold: int) -> dict[str, float]:
    precision, recall = 100 * correct / max(1, predicted), 100 * correct / max(1, gold)
    return {"precision": precision, "recall": recall, "f1": _harmonic_mean(precision, recall)}


def _by_span(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    intra, inter = [o for o in outcomes if o.intra], [o for o in outcomes if not o.intra]
    return {**_measure(outcomes), "intra": _measure(intra), "inter": _measure(inter)}
