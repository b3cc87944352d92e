import random
from itertools import pairwise

import numpy as np
import pytest

from docgraph.document import Entity, Mention, Relation
from docgraph.errors import InputError
from docgraph.formats.text import build_document, raw_document, with_mentions


def sentences(document):
    borders, spans = document.borders, document.spans
    return [document.text[spans[2 * a] : spans[2 * b - 1]] for a, b in pairwise(borders)]


def test_punctuation_and_hyphens_are_tokens():
    document = build_document("1", "Drug-induced (0.5 mg/kg) cafe\u0301 naïveté.", [])
    assert " ".join(document.tokens) == "Drug - induced ( 0.5 mg / kg ) cafe\u0301 naïveté ."


def test_tokens_are_cut_at_mention_borders():
    document = build_document("1", "An antiasthma drug", [(7, 13, "Disease", "D1")])
    assert document.tokens == ("An", "anti", "asthma", "drug")
    assert list(document.spans) == [0, 2, 3, 7, 7, 13, 14, 18]
    assert document.entities == (Entity("D1", "Disease", (Mention(2, 3, "asthma"),)),)


@pytest.mark.parametrize(
    "expected",
    [
        ["It rose.", "Did it fall?", "No!"],
        ["Roe et al. Saw 3 vs. 4 in Fig. 2 (e.g. Ours).", "12 died."],
        ["Given i.v. MK-1 or i.p.", "The rats slept."],
        ["E. coli needs vitamin D.", "PTH fell.", "mRNA rose in CF.", "Case no. 3 did not."],
        ['He said "stop."', "She did."],
        ["A heading", "Its text\nruns on."],
    ],
)
def test_sentences(expected):
    text = ("\n\n" if expected[0] == "A heading" else " ").join(expected)
    assert sentences(build_document("1", text, [])) == expected


def test_a_lower_case_mention_can_start_a_sentence():
    text = "It rose. zorbium fell."
    assert len(sentences(build_document("1", text, []))) == 1
    assert len(sentences(build_document("1", text, [(9, 16, "Chemical", "C1")]))) == 2


def test_breaks_end_a_sentence_but_nothing_does_inside_a_mention():
    text = "A title Take Mt. Zorb tea"
    assert sentences(build_document("1", text, [], breaks=[7])) == ["A title", "Take Mt.", "Zorb tea"]
    assert sentences(build_document("1", text, [(2, 21, "Chemical", "C1")], breaks=[7])) == [text]


@pytest.mark.parametrize("text", ["", " \n\n "])
def test_an_empty_document(text):
    document = build_document("1", text, [], breaks=[0])
    assert (document.tokens, document.borders, document.entities) == ((), (0,), ())


def test_mentions_without_an_id_are_only_counted():
    document = build_document("1", "antiasthma tea", [(4, 10, "Disease", None), (11, 14, "Chemical", "")])
    assert document.tokens == ("antiasthma", "tea")
    assert (document.entities, document.unlinked) == ((), ("Chemical", "Disease"))
    assert document.unlinked_spans == ((4, 10, "Disease"), (11, 14, "Chemical"))


def test_a_raw_document_keeps_its_id_title_and_relations_when_it_gets_mentions():
    raw = raw_document("7", "Zorb tea gout came", [9], [Relation("C1", "D1", "CID")])
    document = with_mentions(raw, [(9, 13, "Disease", "D1"), (0, 8, "Chemical", "C1")], {"D1": "Gout"})
    assert (raw.annotated, document.annotated, document.labelled) == (False, True, True)
    assert (document.id, document.borders, document.relations) == ("7", (0, 2, 4), raw.relations)
    assert [(entity.name, entity.preferred_name) for entity in document.entities] == [
        ("Zorb tea", None),
        ("gout", "Gout"),
    ]


def test_numbers_lists_and_arrays_are_taken_for_what_they_mean():
    expected = build_document("7", "ab cd", [(0, 2, "Gene", "0"), (3, 5, "Gene", "12")], [Relation("0", "12", "R")])
    assert build_document(7, "ab cd", [[0, 2, "Gene", 0], ["3", 5.0, "Gene", np.int64(12)]], [[0, 12, "R"]]) == expected
    mentions = np.array([[0, 2, "Gene", 0], [3, 5, "Gene", 12]])
    assert build_document(np.int32(7), "ab cd", mentions, [Relation(0, 12, "R")]) == expected


@pytest.mark.parametrize(
    "changes",
    [{"id": None}, {"text": None}, {"text": b"ab"}, {"mentions": None}, {"mentions": (0, 2, "Gene", "1")}]
    + [{"mentions": [m]} for m in [(0, 2, "Gene"), (0, 1.5, "Gene", "1"), (0, 2, None, "1"), (0, 2, "Gene", ["1"])]]
    + [{"mentions": [{"start": 0, "end": 2, "type": "Gene", "id": "1"}]}, {"relations": ["abc"]}, {"breaks": ["x"]}],
)
def test_anything_else_is_an_input_error(changes):
    with pytest.raises(InputError):
        build_document(**{"id": "1", "text": "ab cd", "mentions": []} | changes)


def test_ascii_text_is_cut_as_any_other():
    text = "".join(random.Random(0).choices([*map(chr, range(128)), "1.5", "a1.", " "], k=5000))
    assert raw_document("1", text).tokens == raw_document("1", text + " é").tokens[:-1]


def test_one_id_under_two_types_gives_two_entities():
    mentions = [(0, 3, "Species", "9606"), (4, 7, "Gene", "9606"), (8, 11, "GENE", "9606")]
    document = build_document("1", "men ABC abc", mentions)
    found = [(entity.id, entity.type, len(entity.mentions)) for entity in document.entities]
    assert found == [("Species:9606", "Species", 1), ("9606", "Gene", 2)]


@pytest.mark.parametrize("span", [(-1, 2), (2, 2), (3, 1), (0, 99), (2, 3)])
def test_impossible_offsets_are_refused(span):
    with pytest.raises(InputError, match="offsets"):
        build_document("1", "ab cd", [(*span, "Gene", "1")])


@pytest.mark.parametrize("seed", range(50))
def test_random_documents_keep_every_promise_of_the_type(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["ab", "Cd", " ", ". ", "-", "1.5", "é", "\n\n"], k=60))
    spans = [(start, min(len(text), start + rng.randint(1, 9))) for start in rng.sample(range(len(text)), 15)]
    mentions = [(a, b, rng.choice("XxY"), rng.choice("1234")) for a, b in spans if text[a:b].strip()]
    document = build_document("1", text, mentions)

    assert "".join(document.tokens) == "".join(text.split())
    assert [text[a:b] for a, b in zip(document.spans[::2], document.spans[1::2], strict=True)] == list(document.tokens)
    assert len({entity.id for entity in document.entities}) == len(document.entities)
    firsts = [(entity.mentions[0].start, entity.mentions[0].end) for entity in document.entities]
    assert firsts == sorted(firsts)
    for entity in document.entities:
        assert len({(mention.start, mention.end) for mention in entity.mentions}) == len(entity.mentions)
        for mention in entity.mentions:
            assert "".join(document.tokens[mention.start : mention.end]) == "".join(mention.text.split())
            assert text[mention.start_char : mention.end_char] == mention.text
            assert not any(mention.start < border < mention.end for border in document.borders)

    other = build_document("1", text, rng.sample(mentions * 2, 2 * len(mentions)), [Relation("4", "1", "R")])
    assert (other.tokens, other.borders, other.entities) == (document.tokens, document.borders, document.entities)
