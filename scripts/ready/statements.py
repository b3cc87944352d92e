"""Short labelled documents, made by filling the patterns of statements.txt with phrases and names."""

import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from docgraph import Document, Entity, Relation, build_document
from scripts.ready.corpora import Sentence

TYPES = dict.fromkeys("AB", "Chemical") | dict.fromkeys("XY", "Disease")
SLOT = re.compile(r"\b[ABXY]\b")
CHOICE = re.compile(r"\{([^{}]*)\}")
PHRASE = re.compile(r"<(\w+)(?::(\w))?>")
WRITTEN = re.compile(r"[ABXY]\d+_\d")  # the id of an entity that a pattern brought
MARKED = re.compile(r"\[(\w+)\|([^\]]*)\]")  # a mention, as [id|name]
Slots = dict[str, dict[str, str]]  # for each slot, the names that fill it, by id


@dataclass(frozen=True)
class Pattern:
    text: str
    relations: tuple[tuple[str, ...], ...]  # (head slot, relation, tail slot)


def _lines(name: str) -> list[str]:
    lines = Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("# ")]


class Statements:
    def __init__(self, names: Mapping[str, Sequence[str]], rng: random.Random) -> None:
        """`names` holds the names of each entity type. They are drawn at random, so that only the wording tells."""
        self.names, self.rng = names, rng
        self.phrases: dict[str, list[str]] = defaultdict(list)
        for line in _lines("phrases.txt"):
            name, _, choices = line.partition(" = ")
            self.phrases[name].append("{" + choices + "}")
        self.claims: list[Pattern] = []
        self.contexts: list[str] = []
        for line in _lines("statements.txt"):
            if line.startswith("["):
                heading = line[1:-1]
            elif heading == "context":
                self.contexts.append(line)
            else:
                self.claims.append(Pattern(line, tuple(tuple(part.split()) for part in heading.split(",") if part)))

    def document(self) -> Document:
        """One claim or two, which may share an entity, among sentences that state nothing."""
        rng = self.rng
        slots = self._entities("1")
        claims = [(rng.choice(self.claims), slots)]
        if rng.random() < 0.25:
            shared = rng.choice(["A", "A", "X", ""])
            claims.append((rng.choice(self.claims), self._entities("2") | {s: slots[s] for s in shared}))
        parts = [self._fill(pattern.text, entities) for pattern, entities in claims]
        rng.shuffle(parts)
        if rng.random() < 0.05:  # or a question alone would never be seen to be no claim
            claims, parts = [], [self._fill(rng.choice(self.contexts), slots)]
        while rng.random() < 0.2:
            parts.insert(0, self._fill(rng.choice(self.contexts), slots))
        while rng.random() < 0.2:
            aside = rng.choice(["<filler>.", "<filler>.", "<aboutdrug:A>.", "<aboutillness:X>."])
            parts.insert(rng.randint(0, len(parts)), self._fill(aside, self._entities(f"3{len(parts)}")))
        text, mentions = _unmarked(" ".join(parts))
        return build_document("statement", text, mentions, [r for claim in claims for r in _relations(*claim)])

    def about(self, chemical: Entity) -> tuple[Sentence, list[Relation]]:
        """A claim for an abstract, about one of its chemicals and diseases that it does not mention."""
        pattern, slots = self.rng.choice(self.claims), self._entities("1")
        slots["A"] = {"A": self.rng.choice(chemical.mentions).text.replace("]", ")")}
        text, mentions = _unmarked(self._fill(pattern.text, slots))
        relations = [replace(r, head=chemical.id) if r.head == "A" else r for r in _relations(pattern, slots)]
        own = [(start, end, kind, chemical.id if key == "A" else key) for start, end, kind, key in mentions]
        return Sentence(text, own), relations

    def _entities(self, suffix: str) -> Slots:
        """A slot mostly takes one name, and sometimes a list."""
        sizes = self.rng.choices([1, 2, 3], [88, 9, 3], k=len(TYPES))
        return {
            slot: {f"{slot}{suffix}_{n}": self.rng.choice(self.names[kind]) for n in range(size)}
            for (slot, kind), size in zip(TYPES.items(), sizes, strict=True)
        }

    def _fill(self, pattern: str, entities: Slots) -> str:
        def mention(slot: re.Match[str]) -> str:
            *others, last = (f"[{key}|{name}]" for key, name in entities[slot[0]].items())
            names = f"{', '.join(others)} {self.rng.choice(['and', 'and', 'or'])} {last}" if others else last
            if slot.string.startswith("-", slot.end()) or self.rng.random() > 0.15:
                return names
            return self._expand("<drug>" if TYPES[slot[0]] == "Chemical" else "<illness>").replace("@", names)

        return SLOT.sub(mention, self._expand(pattern))

    def _expand(self, text: str) -> str:
        def phrase(call: re.Match[str]) -> str:
            return self._expand(self.rng.choice(self.phrases[call[1]])).strip().replace("@", call[2] or "@")

        while CHOICE.search(text):
            text = CHOICE.sub(lambda choice: self.rng.choice(choice[1].split("|")), text)
        return re.sub("#", lambda _: str(self.rng.randint(2, 90)), PHRASE.sub(phrase, text))


def _relations(pattern: Pattern, slots: Slots) -> list[Relation]:
    return [Relation(head, tail, name) for a, name, x in pattern.relations for head in slots[a] for tail in slots[x]]


def _unmarked(marked: str) -> tuple[str, list[tuple[int, int, str, str]]]:
    """The text with its spaces and capitals put right, and its mentions."""
    marked = re.sub(r" (?=[,.;])", "", " ".join(marked.split()))
    marked = re.sub(r"((?:^|[.?] )(?:\[\w+\|)?)([a-z])", lambda start: start[1] + start[2].upper(), marked)
    before, *rest = MARKED.split(marked)
    text, mentions = before, []
    for key, name, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        mentions.append((len(text), len(text) + len(name), TYPES[key[0]], key))
        text += name + after
    return text, mentions
