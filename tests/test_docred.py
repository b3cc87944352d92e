import pytest

from docgraph.document import Mention, Relation
from docgraph.errors import InputError
from docgraph.formats import docred


def mention(name, sentence, start, end, type="LOC", **extra):
    return {"name": name, "sent_id": sentence, "pos": [start, end], "type": type, **extra}


def parse(*vertices, **changes):
    sentences = [["Ada", "left", "New", "Zorb", "."], ["Zorb", "\xa0", "missed", "her"]]
    return docred.parse({"title": "Ada", "sents": sentences, "vertexSet": list(vertices), **changes})


ADA, ZORB, NEW_ZORB = mention("Ada", 0, 0, 1, "PER"), mention("Zorb", 1, 0, 1), mention("New Zorb", 0, 2, 4)


def test_entities_come_by_first_mention_and_keep_their_index():
    document = parse([ZORB, NEW_ZORB], [ADA])
    assert (document.id, document.borders) == ("Ada", (0, 5, 9))
    assert [entity.id for entity in document.entities] == ["1", "0"]
    assert document.entities[1].mentions == (Mention(2, 4, "New Zorb"), Mention(5, 6, "Zorb"))


def test_a_duplicate_mention_is_dropped_unless_it_brings_another_name():
    (entity,) = parse([ZORB, ZORB, mention("ZORB", 1, 0, 1)]).entities
    assert [mention.text for mention in entity.mentions] == ["ZORB", "Zorb"]


def test_entities_may_share_and_overlap_spans():
    document = parse([NEW_ZORB], [mention("Zorb", 0, 3, 4)], [NEW_ZORB])
    found = [(entity.id, entity.mentions[0].start, entity.mentions[0].end) for entity in document.entities]
    assert found == [("0", 2, 4), ("2", 2, 4), ("1", 3, 4)]


def test_a_white_space_token_keeps_its_place():
    document = parse([mention("her", 1, 3, 4)])
    assert document.tokens[6] == "\xa0"
    assert document.tokens[document.entities[0].mentions[0].start] == "her"


def test_an_entity_of_mixed_type_takes_that_of_its_first_mention_in_the_text():
    assert parse([mention("Zorb", 1, 0, 1, "ORG"), NEW_ZORB]).entities[0].type == "LOC"


def test_no_labels_differ_from_no_labels_key():
    assert parse([ADA], labels=[]).labelled
    assert not parse([ADA]).labelled


def test_a_pair_may_have_several_labels():
    labels = [{"h": 1, "t": 0, "r": "P2", "evidence": [1, 0]}, {"h": 1, "t": 0, "r": "P1"}]
    relations = parse([ZORB], [ADA], labels=labels * 2).relations
    assert relations == (Relation("1", "0", "P1"), Relation("1", "0", "P2", (0, 1)))


def test_extra_keys_are_ignored():
    assert parse([mention("Zorb", 1, 0, 1, global_pos=[5, 5], index="0_0")]) == parse([ZORB])


def test_an_empty_sentence_is_dropped_and_the_evidence_follows():
    labels = [{"h": 0, "t": 1, "r": "P1", "evidence": [1, 2]}]
    document = parse([ADA], [mention("Zorb", 2, 0, 1)], sents=[["Ada"], [], ["Zorb"]], labels=labels)
    assert (document.borders, document.relations[0].evidence) == ((0, 1, 2), (1,))
    assert parse(sents=[]).borders == (0,)


def test_labels_may_come_as_columns_and_numbers_as_strings():
    columns = {"head": [1], "tail": ["0"], "relation_id": ["P1"], "relation_text": ["x"], "evidence": [["1"]]}
    labels = [{"h": 1, "t": 0, "r": "P1", "evidence": [1]}]
    assert parse([mention("Zorb", "1", "0", "1")], [ADA], labels=columns) == parse([ZORB], [ADA], labels=labels)


def test_an_odd_mention_or_label_is_counted():
    labels = [{"h": 0, "t": 1, "r": "P1"}, {"h": 0, "t": -1, "r": "P1"}, {"h": 0, "t": 1}]
    document = parse([ADA], [ZORB, mention("x", 7, 0, 1)], labels=labels)
    assert (document.entities, document.relations) == (parse([ADA], [ZORB]).entities, (Relation("0", "1", "P1"),))
    assert [what for what, _ in document.passed_over] == ["mention", "relation", "relation"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vertexSet": [[]]}, "entity 0 has no mention"),
        ({"vertexSet": [[mention("x", 1, 3, 5)]]}, "which has 4 tokens"),
        ({"vertexSet": [[mention("x", -1, 0, 1)]]}, "sentence -1"),
        ({"vertexSet": [[mention("Ada", 0, 1, 2)], [mention("New Zorb", 0, 3, 5)]]}, "seem to count from 1;"),
        ({"vertexSet": [[mention("New Zorb", 0, 2, 3)]]}, "seem to include their end"),
        ({"sents": ["Ada left"]}, "'sents' holds"),
        ({"sents": [["Ada", 1]]}, "no string"),
        ({"title": None}, "'title' is missing"),
    ],
)
def test_errors_name_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        parse([ADA], **changes)
