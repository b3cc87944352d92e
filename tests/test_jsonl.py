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
