"""Names to ids: by what the training documents called so, then by the lexicon, and for diseases by likeness."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from docgraph.document import Entity
from docgraph.formats.ids import id_from_text
from docgraph.tagging.guesser import Guesser
from docgraph.tagging.lexicon import GUESSED, SUPPLEMENTARY, Lexicon, bare
from docgraph.tagging.spelling import normalised, plain

Ids = tuple[str, ...]  # several for "renal and hepatic failure"
Names = tuple[str, ...]  # what a mention may be linked by, the best first

LIKENESS = 0.62  # the least for a guess
PROMOTED = re.compile(r"D\d{9}")  # MeSH's descriptors since 2016
SALT = re.compile(r"(hcl|(di)?hydrochloride|(di)?sodium|sulfate|mesylate|maleate|tartrate|(mono|di|tri)hydrate)$")
TWO = re.compile(r"(\w+) +(?:and|or|and or) +(\w+) +(.+)")


@dataclass
class Linker:
    lexicon: Lexicon
    kinds: dict[str, str] = field(default_factory=dict)  # the lexicon's name for each of the corpus's types
    names: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # type -> normalised name -> ids
    induced: dict[str, list[str]] = field(default_factory=dict)  # the same, for "hepatitis" where a drug is blamed
    retired: dict[str, str] = field(default_factory=dict)
    guesser: Guesser | None = None

    def name(self, id: str) -> str | None:
        number = self.lexicon.number(bare(self.current(id)))
        return None if number is None else self.lexicon.names[number]

    def current(self, id: str, names: Iterable[str] = ()) -> str:
        """The id itself, or the descriptor that replaced a retired MeSH record, which its `names` may lead to."""
        key = bare(id)
        new = self.retired.get(key)
        if not new and SUPPLEMENTARY.fullmatch(key) and self.lexicon.number(key) is None:
            found = self.lexicon.find(normalised(sorted(names, key=lambda name: (-len(name), name))))
            new = next((term[1] for term in found if term and PROMOTED.fullmatch(term[1])), None)
        return id.removesuffix(key) + new if new else id

    def canonical(self, entity: Entity) -> str:
        """An annotated entity's id as this linker would give it."""
        return bare(self.current(entity.id, (mention.text for mention in entity.mentions)))

    def __call__(self, mentions: Iterable[tuple[str, Names]]) -> dict[tuple[str, Names], Ids]:
        """The ids for each type and names: those of the first name that is listed, else a guess, else none."""
        linked: dict[tuple[str, Names], Ids] = dict.fromkeys(mentions, ())
        tries = [(mention, name) for mention in linked for name in mention[1]]
        words = plain([name for _, name in tries])
        for (mention, _), ids in zip(tries, self.listed([type for (type, _), _ in tries], words), strict=True):
            linked[mention] = linked[mention] or ids
        if self.guesser:
            parts = [
                (mention, part)
                for (mention, name), text in zip(tries, words, strict=True)
                if not linked[mention] and self.kinds.get(mention[0]) == GUESSED
                if name == mention[1][0] and not is_short(name)
                for part in conjuncts(text)
            ]
            texts = [part for _, part in parts]
            listed = self.listed([type for (type, _), _ in parts], texts)
            for (mention, _), ids, (id, likeness) in zip(parts, listed, self.guesser(texts), strict=True):
                linked[mention] += ids or ((id,) if likeness >= LIKENESS else ())
        return linked

    def listed(self, types: Sequence[str], names: Sequence[str]) -> list[Ids]:
        """The ids of each plain name as it is listed, in any of its `forms`."""
        keys = [name.replace(" ", "") for name in names]
        found = [tuple(self.names.get(type, {}).get(key, ())) for type, key in zip(types, keys, strict=True)]
        tries = [(place, form) for place, key in enumerate(keys) if not found[place] for form in forms(key)]
        for (place, form), term in zip(tries, self.lexicon.find([form for _, form in tries]), strict=True):
            if not found[place]:
                listed = term[1:] if term and term[0] == self.kinds.get(types[place]) else ()
                found[place] = tuple(self.names.get(types[place], {}).get(form, listed))
        return found


def has_id(entity: Entity) -> bool:
    """False in a corpus without ids, whose readers name each entity by its text."""
    return entity.id.removeprefix(f"{entity.type}:") != id_from_text(entity.name)


def is_short(name: str) -> bool:
    """Whether it looks like an abbreviation, which means something else in each document."""
    return len(name) < 3 or (len(name) < 7 and name[1:] != name[1:].lower())


def forms(key: str) -> list[str]:
    """A normalised name, its singular or plural, and the drug of which it is a salt."""
    if len(key) < 5:
        return [key]
    base = SALT.sub("", key)
    return [key, key[:-1] if key[-1] == "s" else key + "s", *([base] if 6 < len(base) < len(key) else [])]


def conjuncts(name: str) -> list[str]:
    """A plain name, or the two that "renal and hepatic failure" stands for."""
    two = TWO.fullmatch(name)
    return [f"{two[1]} {two[3]}", f"{two[2]} {two[3]}"] if two else [name]
