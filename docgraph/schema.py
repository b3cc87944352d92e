"""What a model can be asked: its entity types, relation types and candidate type pairs, all learnt from data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from docgraph.document import Document
from docgraph.errors import InputError


@dataclass(frozen=True)
class Schema:
    """Type names match in any letter case."""

    entity_types: tuple[str, ...]
    relations: tuple[str, ...]
    pairs: tuple[tuple[str, str], ...]  # (head type, tail type); one order only if undirected
    undirected: bool = False
    longest: int = field(default=0, compare=False)  # tokens in a training document; far longer ones are read in parts

    def __post_init__(self) -> None:
        names = [*self.entity_types, *self.relations]
        if not (all(isinstance(name, str) for name in names) and isinstance(self.undirected, bool)):
            raise ValueError("the schema's types must be strings, and `undirected` true or false")
        if not isinstance(self.longest, int):
            raise ValueError("the schema's `longest` must be a whole number")
        if len(self.type_number) + len(self.relation_number) < len(names):
            raise ValueError("the schema has a type twice")
        if not self.pairs or not all(len(pair) == 2 and all(map(self.knows, pair)) for pair in self.pairs):
            raise ValueError("the schema's pairs must each be two of its entity types")

    @classmethod
    def learn(cls, documents: Sequence[Document], undirected: bool = False) -> "Schema":
        types = _spellings(entity.type for document in documents for entity in document.entities)
        relations = _spellings(relation.type for document in documents for relation in document.relations)
        pairs = set()
        for document in documents:
            kind = {entity.id: types[entity.type.casefold()] for entity in document.entities}
            for relation in document.relations:
                if relation.head != relation.tail and relation.head in kind and relation.tail in kind:
                    head, tail = kind[relation.head], kind[relation.tail]
                    pairs.add((tail, head) if undirected and tail.casefold() < head.casefold() else (head, tail))
        if not pairs:
            raise InputError("the training data has no relation between two mentioned entities: give labelled files")
        names = tuple(sorted(types.values())), tuple(sorted(relations.values()))
        return cls(*names, tuple(sorted(pairs)), undirected, max(len(document.tokens) for document in documents))

    def continued(self, other: "Schema") -> "Schema":
        """This schema, with the candidate pairs of the data that a trained model goes on to learn from."""
        if other.undirected and not self.undirected:
            raise InputError("the --init checkpoint's relations have a direction: leave --undirected out")
        new = [name for name in other.entity_types if not self.knows(name)]
        new += [name for name in other.relations if name.casefold() not in self.relation_number]
        if new:
            raise InputError(f"the --init checkpoint has no weights for {', '.join(new)}: train without --init")
        name = {kind: self.entity_types[self.type_number[kind.casefold()]] for kind in other.entity_types}
        pairs = tuple(sorted({*self.pairs, *((name[h], name[t]) for h, t in other.pairs)}))
        return replace(self, pairs=pairs, longest=max(self.longest, other.longest))

    @cached_property
    def type_number(self) -> dict[str, int]:
        return {name.casefold(): number for number, name in enumerate(self.entity_types)}

    @cached_property
    def relation_number(self) -> dict[str, int]:
        return {name.casefold(): number for number, name in enumerate(self.relations)}

    def knows(self, entity_type: str) -> bool:
        return entity_type.casefold() in self.type_number

    def restrict(self, document: Document) -> Document:
        """The document without the entities whose type is unknown."""
        known = tuple(entity for entity in document.entities if self.knows(entity.type))
        return document if len(known) == len(document.entities) else replace(document, entities=known)

    def candidates(self, document: Document) -> int:
        """How many entity pairs of the document a model scores."""
        count = Counter(entity.type.casefold() for entity in document.entities)
        total = 0
        for head, tail in self.pairs:
            heads, tails = count[head.casefold()], count[tail.casefold()]
            total += heads * tails if head != tail else heads * (heads - 1) // (2 if self.undirected else 1)
        return total


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each name, by its case-folded form."""
    count = Counter(names)
    return {name.casefold(): name for name in sorted(count, key=lambda name: (count[name], name))}
