from dataclasses import replace

import numpy as np
import pytest
from factories import EMPTY, SCHEMA, SHORT, TANGLED, document

from docgraph import limits
from docgraph.errors import InputError
from docgraph.models.batch import Layout, bucket
from docgraph.schema import Schema


def test_distances_fall_into_signed_log2_buckets():
    distances = np.array([0, 1, 2, 3, 4, 7, 8, 255, 256, 511, 512, 50_000])
    steps = np.array([0, 1, 2, 2, 3, 3, 4, 8, 9, 9, 10, 10])
    assert bucket(distances).tolist() == (10 + steps).tolist()
    assert bucket(-distances).tolist() == (10 - steps).tolist()


def test_a_word_in_two_mentions_belongs_to_the_earlier_entity():
    layout = Layout([TANGLED], SCHEMA)
    names = [*(entity.id for entity in layout.entities), None]
    owners = [names[number] for number in layout.word_entity()]
    assert [owners[word] for word in (0, 1, 2, 8, 27)] == [None, "zolane", "rash", "failure", "tolb"]


@pytest.mark.parametrize(
    ("undirected", "expected"),
    [
        (False, ["mirex gout", "mirex rash", "gout rash", "rash gout"]),
        (True, ["mirex gout", "mirex rash", "gout rash"]),
    ],
)
def test_candidates_have_the_schemas_types_and_stay_inside_their_document(undirected, expected):
    schema = Schema(SCHEMA.entity_types, ("causes",), (("Drug", "Illness"), ("Illness", "Illness")), undirected)
    layout = Layout([SHORT, EMPTY, SHORT], schema)
    pairs = list(zip(layout.pair_head, layout.pair_tail, strict=True))
    assert [f"{layout.entities[h].id} {layout.entities[t].id}" for h, t in pairs] == 2 * expected
    assert all(h // 3 == t // 3 for h, t in pairs)
    assert schema.candidates(SHORT) == len(expected)


def sized(sentences, length, mentions, entities):
    """`mentions` one-word mentions in each sentence, dealt out to the entities in turn."""
    plain = replace(
        EMPTY, tokens=("a",) * (sentences * length), borders=tuple(range(0, sentences * length + 1, length))
    )
    words = [sentence * length + n for sentence in range(sentences) for n in range(mentions)]
    [entity] = document("a", [("0", "Drug", (0, 1))]).entities
    spans = [replace(entity.mentions[0], start=word, end=word + 1) for word in words]
    found = [replace(entity, id=str(n), mentions=tuple(spans[n::entities])) for n in range(entities)]
    return replace(plain, entities=tuple(found))


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((1, 50_001, 1, 1), "50,001 tokens"),
        ((1_001, 1, 1, 1_001), "1,001 entities"),
        ((20_001, 1, 1, 2), "20,001 mentions"),
        ((2, 400, 400, 2), "640,000 slots"),
        ((1, 50_000, 81, 2), "4,050,000 pairs of a mention and a word"),
    ],
)
def test_a_document_past_a_limit_is_refused_by_name(size, message):
    with pytest.raises(InputError, match=f"document 4 has {message}.*split it"):
        limits.check(sized(*size))


def test_a_full_text_paper_is_within_the_limits():
    assert limits.share(sized(1_000, 30, 5, 1_000)) == 1  # its entities
    assert limits.share(sized(1_000, 30, 5, 10)) == 0.6  # its tokens
    assert limits.share(EMPTY) == 0
