"""A worker's task: from a file's records to all that the outputs need of each document."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from docgraph.document import Document, Prediction
from docgraph.errors import InputError
from docgraph.extractor import Extractor, Wanted, ready_tagger
from docgraph.formats import docred, pubtator, report, rows, summary
from docgraph.formats.records import Record, parse
from docgraph.job.options import Options
from docgraph.job.shares import Chunk
from docgraph.ops import backend

RENDERERS: dict[str, Callable[[Document, list[Prediction]], str]] = {
    "jsonl": rows.render_jsonl,
    "csv": partial(rows.render_table, delimiter=","),
    "tsv": partial(rows.render_table, delimiter="\t"),
    "pubtator": pubtator.render,
    "json": docred.render,
}


class Answer(NamedTuple):
    """Plain data, so that it is cheap to send and can be saved as JSON."""

    path: str
    id: str
    key: int  # the same for a document that is given again
    text: str  # its part of the output
    facts: list[summary.Fact]
    counts: dict[str, int]
    passed_over: list[tuple[str, str, str, int]]  # what, why, of which type, and how many


def lookup(id: str, names: list[str]) -> tuple[str, str | None]:
    current = ready_tagger().current(id, names)
    return current, ready_tagger().name(current)


@dataclass
class Answerer:
    extractor: Extractor
    wanted: Wanted
    options: Options
    format: str | None  # None if only the summary is written

    def __call__(self, chunk: Chunk) -> tuple[int, list[Answer | str]]:
        """The chunk's share, and an answer or an error's message for each record."""
        torch.set_num_threads(1)  # in every process, since the number of threads can change a sum's last bit
        parsed = [parse(record) for _, record in chunk.records]
        documents = [item for item in parsed if isinstance(item, Document)]
        with backend(self.options.backend):
            results = iter(self.extractor.attempt(documents, self.wanted))
        answers: list[Answer | str] = []
        for (path, record), item in zip(chunk.records, parsed, strict=True):
            if isinstance(item, InputError):
                answers.append(str(item))
            elif isinstance(result := next(results), InputError):
                answers.append(f"{record.place if isinstance(record, Record) else ''}{result}")
            else:
                answers.append(self.answer(path, *result))
        return chunk.share, answers

    def answer(self, path: str, document: Document, predictions: list[Prediction]) -> Answer:
        counts = Counter(
            documents=1,
            untagged=int(not document.annotated),
            pairs=self.extractor.candidates(document),
            relations=len(predictions),
            gold=len(document.relations),
        )
        undirected, facts, text = self.extractor.schema.undirected, [], ""
        if self.options.summary or self.format == "html":
            facts = summary.facts(document, predictions, undirected, lookup)
        if self.format == "html":
            judged = report.relations(document, predictions, self.options.gold and document.labelled, undirected)
            counts.update(row.verdict for row in judged)
            text = report.render_article(document, judged, facts, undirected)
        elif self.format:
            text = RENDERERS[self.format](document, predictions)
        places = [(entity.id, [mention.start for mention in entity.mentions]) for entity in document.entities]
        key = summary.digest(document.id, " ".join(document.tokens), places)
        return Answer(path, document.id, key, text, facts, dict(counts), list(self.passed_over(document)))

    def passed_over(self, document: Document) -> Iterator[tuple[str, str, str, int]]:
        for type in document.unlinked:
            yield "mention", "with no id", type, 1
        for entity in document.entities:
            if not self.extractor.schema.knows(entity.type):
                yield "mention", "of a type that the model does not know", entity.type, len(entity.mentions)
        for what, why in document.passed_over:
            yield what, why, "", 1
