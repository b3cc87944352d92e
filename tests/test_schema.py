from dataclasses import replace

import pytest
from factories import SHORT, TANGLED, document

from docgraph.errors import InputError
from docgraph.schema import Schema


def pair(head_type, tail_type, relation):
    return document("a b", [("a", head_type, (0, 1)), ("b", tail_type, (1, 2))], [("a", "b", relation)])


def test_types_and_pairs_come_from_the_labels():
    expected = Schema(("Drug", "Illness"), ("causes", "treats"), (("Drug", "Illness"),))
    assert Schema.learn([TANGLED, SHORT]) == expected
    assert expected.candidates(TANGLED) == 5 * 4


def test_the_commonest_spelling_stands_for_all():
    documents = [pair("DRUG", "illness", "CAUSES"), *2 * [pair("Drug", "Illness", "causes")]]
    schema = Schema.learn(documents)
    assert schema == Schema(("Drug", "Illness"), ("causes",), (("Drug", "Illness"),))
    assert schema.candidates(documents[0]) == 1


def test_an_undirected_schema_keeps_one_order():
    documents = [pair("Gene", "Drug", "binds"), pair("Drug", "Gene", "binds")]
    assert Schema.learn(documents).pairs == (("Drug", "Gene"), ("Gene", "Drug"))
    assert Schema.learn(documents, undirected=True).pairs == (("Drug", "Gene"),)


@pytest.mark.parametrize("labels", [[], [("a", "a", "is")], [("a", "unmentioned", "causes")]])
def test_data_with_nothing_to_learn_is_refused(labels):
    with pytest.raises(InputError, match="no relation between two mentioned entities"):
        Schema.learn([document("a b", [("a", "Drug", (0, 1)), ("b", "Drug", (1, 2))], labels)])


def test_entities_of_unknown_types_are_passed_over():
    schema = Schema.learn([pair("ILLNESS", "ILLNESS", "causes")])
    assert schema.restrict(SHORT) == replace(SHORT, entities=SHORT.entities[1:])


def test_continuing_adds_pairs_in_the_checkpoints_spelling():
    old, new = Schema.learn([pair("Drug", "Gene", "binds")]), Schema.learn([pair("GENE", "gene", "BINDS")])
    assert old.continued(new) == replace(old, pairs=(("Drug", "Gene"), ("Gene", "Gene")))


def test_continuing_in_another_letter_case_keeps_one_order():
    old, new = (Schema.learn([pair(drug, "Gene", "binds")], undirected=True) for drug in ("Drug", "drug"))
    assert old.continued(new) == old


def test_continuing_refuses_what_has_no_weights():
    with pytest.raises(InputError, match="no weights for Virus, infects"):
        Schema.learn([pair("Drug", "Gene", "binds")]).continued(Schema.learn([pair("Virus", "Gene", "infects")]))
