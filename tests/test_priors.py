"""The counts of training labels that the context head may be given."""

from dataclasses import replace

import pytest
import torch
from factories import DEGENERATE, EMPTY, SCHEMA, document, logits, model, toy_corpus, trainer

import docgraph
from docgraph.errors import InputError
from docgraph.models.batch import Layout
from docgraph.training import checkpoint

ENTITIES = [("mirex", "Drug", (0, 1)), ("gout", "Illness", (1, 2)), ("rash", "Illness", (2, 3))]
FIRST = document("mirex gout rash one", ENTITIES, [("mirex", "gout", "causes"), ("mirex", "rash", "causes")])
SECOND = document("mirex gout rash two", ENTITIES, [("mirex", "gout", "treats")])
THIRD = document("mirex gout three", ENTITIES[:2])
NEW = document("mirex gout fever", [*ENTITIES[:2], ("fever", "Illness", (2, 3))], [("mirex", "fever", "causes")])
SETTINGS = {"vectors": "random", "parser": "none", "width": 8, "epochs": 1, "context_head": True, "priors": True}


def taught(documents=(FIRST, SECOND, THIRD), **settings):
    return trainer(model("dhg", context_head=True, priors=True, **settings), documents).model


def counts(made, document):
    """For each pair of ids, (none, causes, treats) of the pair, of its head and of its tail."""
    layout = Layout([document], made.schema)
    rows = made.members[0].head.priors.features(layout).expm1().round().int().view(-1, 3, 3).tolist()
    ends = zip(layout.pair_head, layout.pair_tail, rows, strict=True)
    return {(layout.entities[head].id, layout.entities[tail].id): row for head, tail, row in ends}


def test_a_new_document_gets_the_training_sets_counts_and_none_of_its_own():
    assert counts(taught().eval(), NEW) == {
        ("mirex", "gout"): [[1, 1, 1], [1, 1, 1], [1, 1, 1]],  # the first document counts once for mirex
        ("mirex", "fever"): [[0, 0, 0], [1, 1, 1], [0, 0, 0]],
        ("gout", "mirex"): [[3, 0, 0], [3, 0, 0], [3, 0, 0]],
        ("fever", "mirex"): [[0, 0, 0], [0, 0, 0], [3, 0, 0]],
    }


@pytest.mark.parametrize("copies", [1, 2])
def test_a_training_document_sees_what_it_would_had_it_been_left_out(copies):
    made = taught([*[FIRST] * copies, SECOND, THIRD])
    assert counts(made, FIRST) == counts(taught([SECOND, THIRD]).eval(), FIRST)
    assert counts(made, FIRST)["mirex", "rash"] == [[1, 0, 0], [1, 0, 1], [1, 0, 0]]


def test_without_a_direction_both_orders_count_together():
    schema = replace(SCHEMA, pairs=(("Drug", "Drug"),), undirected=True)
    one = document("a b", [("a", "Drug", (0, 1)), ("b", "Drug", (1, 2))], [("b", "a", "treats")])
    other = document("b a", [("b", "Drug", (0, 1)), ("a", "Drug", (1, 2))])
    assert counts(taught([one], schema=schema).eval(), other) == {("b", "a"): 3 * [[0, 0, 1]]}


def test_a_checkpoint_keeps_the_counts(tmp_path):
    made, documents = taught(members=2).eval(), [NEW, EMPTY, *DEGENERATE.values()]
    checkpoint.save(checkpoint.Checkpoint(made), tmp_path)
    torch.testing.assert_close(logits(checkpoint.load(tmp_path).model, documents), logits(made, documents))
    assert not torch.allclose(logits(taught([THIRD], members=2).eval(), documents), logits(made, documents))


def test_dev_is_counted_by_the_refit_alone(tmp_path):
    dev = [replace(NEW, tokens=("mirex", "gout", f"fever{n}")) for n in range(2)]
    docgraph.train(train=[FIRST, SECOND], dev=dev, refit=True, undirected=False, out=tmp_path / "run", **SETTINGS)
    for folder, expected in ("run/selection", [0, 0, 0]), ("run", [0, 2, 0]):
        assert counts(checkpoint.load(tmp_path / folder).model, NEW)["mirex", "fever"][0] == expected
    docgraph.train(
        train=[THIRD, FIRST],
        dev=[document("mirex gout rash", ENTITIES, [("mirex", "rash", "causes")])],
        init=tmp_path / "run",
        priors=True,
        epochs=1,
        out=tmp_path / "on",
    )
    assert counts(checkpoint.load(tmp_path / "on").model, NEW)["mirex", "gout"][0] == [1, 1, 0]


def test_ids_that_are_a_documents_own_numbers_are_refused():
    with pytest.raises(InputError, match="ids that mean the same in every document"):
        docgraph.train(train=toy_corpus(30), dev=toy_corpus(5, seed=1), **SETTINGS)
