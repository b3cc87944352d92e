"""The counts that explain a job's result, and its closing lines."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from docgraph.extractor import NO_TAGGER
from docgraph.job.answers import Answer
from docgraph.progress import say
from docgraph.schema import Schema


class Tally:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.execute("CREATE TABLE seen (key INTEGER PRIMARY KEY)")
        self.counts: Counter[str] = Counter()
        self.passed_over: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # (what, why) -> by type
        self.labelled: set[str] = set()  # the files that hold a gold relation
        self.repeated = ""  # the first document that came again

    def accept(self, answers: Iterable[Answer | str]) -> Iterator[Answer]:
        """The answers, each document's once. Errors are said as they come."""
        for answer in answers:
            if isinstance(answer, str):
                self.counts["errors"] += 1
                say(f"docgraph: {answer}")
                continue
            if answer.counts["gold"]:
                self.labelled.add(answer.path)
            if not self.database.execute("INSERT OR IGNORE INTO seen VALUES (?)", (answer.key,)).rowcount:
                self.counts["repeated"] += 1
                self.repeated = self.repeated or answer.id
                continue
            self.counts.update(answer.counts)
            for what, why, type, count in answer.passed_over:
                self.passed_over[what, why][type] += count
            yield answer

    def lines(self, schema: Schema, threshold: float, unsupported: list[str]) -> Iterator[str]:
        counts = self.counts
        if unsupported:
            yield f"passed over {counted(len(unsupported), 'file')} of no supported kind, such as {unsupported[0]}"
        if counts["repeated"]:
            yield f"passed over {counted(counts['repeated'], 'duplicate document')}, such as {self.repeated!r:.60}"
        if counts["untagged"]:
            yield f"passed over {counted(counts['untagged'], 'document')} with no mentions: {NO_TAGGER}"
        for (what, why), types in self.passed_over.items():
            by_type = ", ".join(f"{type} {count:,}" for type, count in types.most_common() if type)
            yield f"passed over {counted(types.total(), what)} {why}" + f": {by_type}" * bool(by_type)

        result = f"{counted(counts['relations'], 'relation')} in {counted(counts['documents'], 'document')}"
        pairs = counted(counts["pairs"], "candidate pair")
        if not counts["pairs"]:
            kinds = sorted(f"{head}-{tail}" for head, tail in schema.pairs)
            listed = ", ".join(kinds[:5]) + (", ..." if len(kinds) > 5 else "")
            yield f"{result}: no candidate pair, since no document has two entities with ids that pair up as {listed}"
        elif not counts["relations"]:
            yield f"{result}: {pairs} scored below the threshold of {threshold:.3g}; --threshold lowers it"
        else:
            yield f"{result} ({pairs}, threshold {threshold:.3g})"
        if counts["errors"]:
            yield f"the result is incomplete: see the {counted(counts['errors'], 'error')} above"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
