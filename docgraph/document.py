"""Documents, and what is found in them, as plain frozen data. Every span is half-open."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, order=True)
class Mention:
    start: int  # in tokens, from the start of the document; a mention lies inside one sentence
    end: int
    text: str
    start_char: int | None = field(default=None, compare=False)  # in the document's text; None for DocRED
    end_char: int | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Entity:
    id: str  # as the input spelt it, unique in its document; for DocRED, the index into `vertexSet`
    type: str
    mentions: tuple[Mention, ...]  # at least one, in text order; a span repeats only under another DocRED name
    preferred_name: str | None = None  # the vocabulary's name for the id, where a linker knows it

    @property
    def name(self) -> str:
        return self.mentions[0].text


@dataclass(frozen=True, slots=True, order=True)
class Relation:
    """A gold label. Its ids may name no entity of the document: it then counts as missed."""

    head: str
    tail: str
    type: str
    evidence: tuple[int, ...] = ()  # sentence numbers


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    tokens: tuple[str, ...]
    borders: tuple[int, ...]  # sentence i is tokens[borders[i]:borders[i + 1]], never empty; (0,) without tokens
    entities: tuple[Entity, ...]  # by first mention: (start, end, id), never in the file's order
    relations: tuple[Relation, ...] = ()  # gold, sorted; only training and the scorer may read them
    heads: tuple[int, ...] | None = None  # each token's dependency head in the document, -1 for a root
    text: str = ""  # empty for DocRED, which comes as tokens
    spans: Sequence[int] = field(default=(), compare=False)  # token i is text[spans[2 * i]:spans[2 * i + 1]]
    unlinked_spans: tuple[tuple[int, int, str], ...] = ()  # sorted: the characters and type of each mention with no id
    passed_over: tuple[tuple[str, str], ...] = ()  # sorted: (what, why) for each other part that could not be read
    annotated: bool = True  # False where the input brought no mentions, so that a tagger has to find them
    labelled: bool = True  # False where the input says nothing of relations, as in raw text or DocRED's test set
    source: str = field(default="", compare=False)  # PubTator input: its lines but the relations, joined by "\n"

    @property
    def unlinked(self) -> tuple[str, ...]:
        """The type of each mention that was passed over for having no id, sorted."""
        return tuple(sorted(type for _, _, type in self.unlinked_spans))

    @property
    def unread_relations(self) -> int:
        """Gold relations that were passed over, which count as missed."""
        return sum(what == "relation" for what, _ in self.passed_over)


@dataclass(frozen=True, slots=True)
class Prediction:
    head: Entity
    tail: Entity
    relation: str
    score: float
    sentences: tuple[int, ...] = ()  # those that mention both entities
    evidence: tuple[int, ...] = ()  # the sentences that support it, which may mention one entity each
