"""From raw text and character offsets to a Document. Trained models depend on how this file cuts and splits."""

import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from sys import intern

from docgraph.document import Document, Entity, Mention, Relation
from docgraph.errors import InputError

Annotation = tuple[int, int, str, str | None]  # start and end in characters, type, id

TOKEN = re.compile(r"(\d+\.\d+|[\w\u0300-\u036f]+|\S)")  # the range holds the combining accents
STOP = re.compile(r"""(?:(?P<mark>[.!?])[)\]"'\u2019\u201d]{0,3}\s|\n[ \t\r]*\n)\s*(?=(?P<next>\S{1,30}))""")
SENTENCE_ENDS = set(".!?)]\"'\u2019\u201d")
LAST_WORD = re.compile(r"(?:[^\W\d_]\.)*\w*$")
ABBREVIATIONS = {"al", "approx", "cf", "dr", "e.g", "eq", "fig", "figs", "i.e", "mrs", "prof", "st", "viz", "vs"}
BEFORE_A_NUMBER = {"ca", "no", "nos", "pp", "ref", "refs", "vol"}
MAX_CHARACTERS = 1_000_000  # of a text, and of its mentions together; the other limits are known only after tokenising
SPECIES = {"species", "organismtaxon"}


def build_document(
    id: str, text: str, mentions: Iterable[Annotation], relations: Iterable[Relation] = (), breaks: Iterable[int] = ()
) -> Document:
    """Tokenise `text` around its mentions, given as (start, end, type, id), and group these into entities.

    A mention with no id is only counted, in `unlinked`. A sentence starts at each offset in `breaks`, unless a
    mention runs across it.
    """
    return replace(with_mentions(raw_document(id, text, breaks, relations), mentions), labelled=True)


def raw_document(id: str, text: str, breaks: Iterable[int] = (), relations: Iterable[Relation] = ()) -> Document:
    """Tokens and sentences alone: a document for a tagger. A sentence starts at each offset in `breaks`."""
    check_size("text", len(text))
    breaks, relations = list(breaks), tuple(sorted(set(relations)))
    pieces = TOKEN.split(text)  # white space and tokens in turn
    tokens, spans = cut(text, tuple(map(intern, pieces[1::2])), array("I", accumulate(map(len, pieces[:-1]))), breaks)
    starts = spans[::2]
    borders = {bisect_left(starts, offset) for offset in chain(breaks, sentence_starts(text))}
    return Document(
        id,
        tokens,
        tuple(sorted({0, len(tokens), *borders})),
        (),
        relations,
        text=text,
        spans=spans,
        annotated=False,
        labelled=bool(relations),
    )


def with_mentions(
    document: Document, mentions: Iterable[Annotation], names: Mapping[str, str] | None = None
) -> Document:
    """A raw document with these mentions, grouped into entities. `names` gives the preferred name of an id."""
    text, mentions = document.text, set(mentions)
    check_size("mentions", sum(abs(end - start) for start, end, _, _ in mentions))
    for start, end, _, _ in mentions:
        if not 0 <= start < end <= len(text) or text[start:end].isspace():
            raise InputError(
                f"the mention at {start}-{end} covers no word of the text's {len(text)} characters; correct its offsets"
            )
    linked = [(start, end, type, key) for start, end, type, key in mentions if key]
    breaks = [document.spans[2 * border] for border in document.borders[:-1]]
    tokens, spans = cut(text, document.tokens, document.spans, breaks + [at for m in linked for at in m[:2]])
    starts = list(spans[::2])

    borders = {0, len(tokens), *(bisect_left(starts, offset) for offset in breaks)}
    placed = []
    for start, end, type, key in linked:
        first, last = bisect_left(starts, start), bisect_left(starts, end)
        placed.append((first, last, intern(text[start:end].strip()), key, type))
        if first and tokens[first - 1] in SENTENCE_ENDS and text[start].islower() and follows_a_stop(text, start):
            borders.add(first)
    placed.sort()
    reached = 0  # keeps overlapping mentions linear
    for first, last, _, _, _ in placed:
        if last - first > 1:
            borders.difference_update(range(max(first + 1, reached), last))
            reached = max(reached, last)

    return replace(
        document,
        tokens=tokens,
        borders=tuple(sorted(borders)),
        entities=group_entities(placed, spans, names or {}),
        spans=spans,
        unlinked=tuple(sorted(intern(type) for _, _, type, key in mentions if not key)),
        annotated=True,
        source="",
    )


def check_size(what: str, size: int) -> None:
    if size > MAX_CHARACTERS:
        raise InputError(f"{size:,} characters of {what}, and the limit is {MAX_CHARACTERS:,}: split the document")


def cut(
    text: str, tokens: tuple[str, ...], spans: Sequence[int], offsets: list[int]
) -> tuple[tuple[str, ...], Sequence[int]]:
    """The tokens and their spans once no token runs across any of the offsets. Nearly always, none does."""
    if not any((index := bisect_left(spans, at)) % 2 and spans[index] != at for at in offsets):
        return tokens, spans
    cuts = sorted({0, len(text), *(at for at in offsets if 0 < at < len(text))})
    found = [token for start, end in pairwise(cuts) for token in TOKEN.finditer(text, start, end)]
    return tuple(map(intern, map(re.Match.group, found))), array("I", chain.from_iterable(map(re.Match.span, found)))


def follows_a_stop(text: str, start: int) -> bool:
    """Whether a mention in lower case starts a sentence here, as a word in lower case would not."""
    return start in sentence_starts(text[: start + 1], max(0, start - 40), start)


def sentence_starts(text: str, since: int = 0, mention_start: int = -1) -> Iterator[int]:
    for stop in STOP.finditer(text.rstrip(), since):
        if stop["mark"] is None:  # a blank line
            yield stop.end()
            continue
        before = text[max(0, stop.start() - 12) : stop.start()]
        word, following = LAST_WORD.findall(before)[0], stop["next"]
        first = following[0]
        abbreviated = word.lower() in ABBREVIATIONS or (word.lower() in BEFORE_A_NUMBER and first.isdigit())
        if abbreviated and not word.isupper():  # "cf." goes on, but "CF." is a disease
            starts = False
        elif "." in word:  # "i.v. MK-801" goes on, "i.v. The" does not
            starts = first.isupper() and following[1:2].islower()
        elif len(word) == 1 and word.isalpha():  # "E. coli" goes on, "vitamin D. PTH" does not
            starts = first.isupper()
        elif first.islower():  # names keep their case at the start of a sentence: "mRNA", "p53", "cis-platin"
            starts = stop.end() == mention_start or any(c.isupper() or c.isdigit() for c in following)
        else:
            starts = first not in ".,;:)]"
        if starts:
            yield stop.end()


def group_entities(
    placed: list[tuple[int, int, str, str, str]], spans: Sequence[int], names: Mapping[str, str]
) -> tuple[Entity, ...]:
    """One entity per id and type, from (start, end, text, id, type) in text order.

    Databases number independently, so gene 9606 is not species 9606. Where types share an id, the first mentioned
    keeps it and the others become "Type:id". Species yield first, since relations seldom name them.
    """
    groups: dict[tuple[str, str], list[tuple[Mention, str]]] = defaultdict(list)
    for start, end, name, key, type in placed:
        groups[key, type.casefold()].append((Mention(start, end, name, spans[2 * start], spans[2 * end - 1]), type))
    given = {key for key, _ in groups}
    entities: dict[str, Entity] = {}
    for (key, _), group in sorted(groups.items(), key=lambda item: item[0][1] in SPECIES):
        type, unique = group[0][1], key
        while unique in entities or (unique != key and unique in given):
            unique = f"{type}:{unique}"
        entities[unique] = Entity(
            intern(unique), intern(type), tuple(dict.fromkeys(m for m, _ in group)), names.get(key)
        )
    return by_first_mention(entities.values())


def by_first_mention(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    """Files often list related entities first, so their own order would give the labels away."""
    return tuple(sorted(entities, key=lambda entity: (entity.mentions[0].start, entity.mentions[0].end, entity.id)))


def check_mention(text: str, start: int, end: int, quoted: str, shift: int = 0) -> None:
    """Refuse a mention whose offsets do not lead to the words that the file quotes. Its own are `shift` lower."""
    if text[start:end].split() != quoted.split():
        raise InputError(
            f"offsets {start - shift}-{end - shift} hold {text[start:end][:60]!r}, not {quoted[:60]!r}; "
            "correct them, counting characters from 0"
        )
