"""A linker from annotated documents."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from docgraph.document import Document
from docgraph.tagging.guesser import Guesser
from docgraph.tagging.lexicon import GUESSED, Lexicon, bare
from docgraph.tagging.linker import Ids, Linker, has_id, is_short
from docgraph.tagging.spelling import plain

Name = tuple[str, str]  # type, normalised name

OVERRULING = 2, 5  # documents that it takes to give a listed name another id: a disease's, and any other
INDUCED = re.compile("Induced|^Drug |Secondary$")  # in the preferred name of a disease that a chemical brought on
REPEATS = 3  # how much more the guesser learns from a wording in the documents than from one in the lexicon


def learn(lexicon: Lexicon, documents: Sequence[Document], weak: Sequence[Document], types: Sequence[str]) -> Linker:
    """`weak` documents, which a program annotated, only add names that are not yet listed."""
    linker = Linker(lexicon)
    for entity in (entity for document in documents for entity in document.entities):
        if (current := linker.canonical(entity)) != bare(entity.id):
            linker.retired[bare(entity.id)] = current
    linker.kinds = _kinds(linker, documents, types)
    guessed = {type for type, kind in linker.kinds.items() if kind == GUESSED}
    examples = [lexicon.wordings[number].partition("\t")[::-2] for number in range(len(lexicon.wordings))]

    for gold, source in (True, documents), (False, weak):
        votes: dict[Name, Counter[Ids]] = defaultdict(Counter)
        wordings = set()
        for document in source:
            named = [
                (type, text, ids)
                for type, text, ids in _named(linker, document)
                if gold or (type in linker.kinds and all(lexicon.type_of(id) == linker.kinds[type] for id in ids))
            ]
            names = zip(named, plain([text for _, text, _ in named]), strict=True)
            for type, short, words, ids in sorted({(t, is_short(text), words, ids) for (t, text, ids), words in names}):
                doubtful = not gold or (short and len(words) < 4)
                votes[type, words.replace(" ", "")][ids] += 1 if doubtful else 2  # these take two documents
                if type in guessed and len(ids) == 1 and not short:
                    wordings.add((" ".join(sorted(words.split())), ids[0]))
        listed = linker.listed([type for type, _ in votes], [key for _, key in votes])
        for ((type, key), count), before in zip(votes.items(), listed, strict=True):
            ids, times = count.most_common(1)[0]
            needed = OVERRULING[type not in guessed] if before else 1
            if not key or (before and not gold) or times - count[before] < 2 * needed:
                continue
            if before and type in guessed and INDUCED.search(linker.name(ids[0]) or ""):
                linker.induced[key] = list(ids)
            else:
                linker.names.setdefault(type, {})[key] = list(ids)
        examples += sorted(wordings) * (REPEATS if gold else 1)

    if guessed and examples:
        linker.guesser = Guesser.trained(examples)
    return linker


def _kinds(linker: Linker, documents: Sequence[Document], types: Sequence[str]) -> dict[str, str]:
    """The lexicon's type for each of the corpus's: that of most of its ids or, where it has none, its namesake."""
    lexicon = linker.lexicon
    entities = [entity for document in documents for entity in document.entities]
    namesakes = {type.casefold(): type for type in lexicon.types}
    found: dict[str, Counter[str | None]] = defaultdict(Counter)
    for entity in filter(has_id, entities):
        found[entity.type][lexicon.type_of(linker.canonical(entity))] += 1
    kinds = {type: namesakes.get(type.casefold()) for type in types}
    kinds |= {type: count.most_common(1)[0][0] for type, count in found.items()}
    return {type: kind for type, kind in kinds.items() if kind}


def _named(linker: Linker, document: Document) -> list[tuple[str, str, Ids]]:
    """Each mention's type and text, with all the ids of its span."""
    ids: dict[tuple[str, str, int], Ids] = defaultdict(tuple)
    for entity in filter(has_id, document.entities):
        id = linker.canonical(entity)
        for mention in entity.mentions:
            ids[entity.type, mention.text, mention.start] += (id,)
    return [(type, text, tuple(sorted(found))) for (type, text, _), found in ids.items()]
