import pytest

from docgraph.document import Relation
from docgraph.errors import InputError
from docgraph.formats import jsonl

ADA = {"start": 0, "end": 3, "type": "Person", "id": "Lee, Ada"}
RECORD = {"id": 7, "text": "Ada left Zorb.", "mentions": [ADA, {"start": 9, "end": 13, "type": "Place"}]}


def test_ids_are_taken_as_they_are():
    document = jsonl.parse(RECORD)
    assert (document.id, [entity.id for entity in document.entities]) == ("7", ["Lee, Ada"])
    assert (document.unlinked, document.labelled) == (("Place",), False)


def test_whole_numbers_may_have_a_point():
    assert jsonl.parse(RECORD | {"id": 7.0, "mentions": [ADA | {"end": 3.0}, RECORD["mentions"][1]]}) == jsonl.parse(
        RECORD
    )


def test_numbers_may_be_strings_and_keys_in_any_case():
    mentions = [ADA | {"start": "0", "end": " 3.0"}, RECORD["mentions"][1]]
    assert jsonl.parse({"ID": "7", "Text": RECORD["text"], "Mentions": mentions}) == jsonl.parse(RECORD)


def test_only_a_missing_list_of_mentions_asks_for_a_tagger():
    assert jsonl.parse(RECORD | {"mentions": []}).annotated
    raw = jsonl.parse({"pmid": 3, "title": "Tea", "abstract": "It hurt.", "entities": [{}, {}]})
    assert (raw.id, raw.text, raw.borders, raw.annotated, raw.labelled) == (
        "3",
        "Tea It hurt.",
        (0, 1, 4),
        False,
        False,
    )
    assert raw.passed_over == (("annotation", "under 'entities' rather than 'mentions'"),) * 2


def test_an_odd_mention_or_relation_is_counted():
    document = jsonl.parse(RECORD | {"mentions": [*RECORD["mentions"], {"start": 4}], "relations": [{"head": "x"}]})
    assert document.entities == jsonl.parse(RECORD).entities
    assert ([what for what, _ in document.passed_over], document.unread_relations) == (["mention", "relation"], 1)


def test_relations_make_a_document_labelled():
    document = jsonl.parse(RECORD | {"relations": [{"head": "Lee, Ada", "tail": 5, "relation": "left"}]})
    assert (document.relations, document.labelled) == ((Relation("Lee, Ada", "5", "left"),), True)


@pytest.mark.parametrize(
    ("mention", "message"),
    [
        (ADA | {"text": "Bob"}, "hold 'Ada', not 'Bob'"),
        (ADA | {"end": 99}, "0-99"),
        (ADA | {"start": True}, "'start' is True; give it as a whole number"),
        (ADA | {"type": None}, "'type' is missing"),
        ([0, 3], "where an object"),
    ],
)
def test_errors_name_the_cause(mention, message):
    with pytest.raises(InputError, match=message):
        jsonl.parse(RECORD | {"mentions": [mention]})
