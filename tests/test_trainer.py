"""One step: its labels, noise, loss and schedule."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from equations import candidates
from factories import SCHEMA, SHORT, TANGLED, logits, model, toy_corpus
from factories import trainer as training

from docgraph.devices import Parcel
from docgraph.document import Relation
from docgraph.models.batch import Layout
from docgraph.training.loop import Steps, shuffled_batches
from docgraph.training.muon import Muon
from docgraph.training.scores import Scorer
from docgraph.training.task import labels, noisy_tokens, rare_words


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_loss_is_the_binary_cross_entropy_per_document(rng):
    made, expected = model("dhg"), 0
    for document in (SHORT, TANGLED):
        for (i, j), row in zip(candidates(document, SCHEMA), logits(made, [document]).sigmoid(), strict=True):
            for relation, p in zip(SCHEMA.relations, row, strict=True):
                gold = Relation(document.entities[i].id, document.entities[j].id, relation) in document.relations
                expected -= torch.log(p if gold else 1 - p) / 2
    gradients = torch.autograd.grad(expected, list(made.parameters()))
    for accumulate in (1, 2, 5):
        made.recipe = replace(made.recipe, accumulate=accumulate)
        trainer = training(made, 2 * [SHORT, TANGLED])  # so that no word is rare
        torch.testing.assert_close(trainer.backward(trainer.examples([SHORT, TANGLED], rng)), expected)
        torch.testing.assert_close([p.grad for p in made.parameters()], list(gradients), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("undirected", "gold"), [(False, [[0, 1], [0, 0]]), (True, [[0, 1], [1, 0]])])
def test_labels_mark_candidates_and_nothing_else(undirected, gold):
    schema = replace(SCHEMA, pairs=(("Drug", "Illness"),), undirected=undirected)
    facts = [("mirex", "gout", "TREATS"), ("rash", "mirex", "causes"), ("gout", "rash", "causes")]
    facts += [("mirex", "unmentioned", "causes"), ("mirex", "rash", "unheard of")]
    layout = Layout(2 * [replace(SHORT, relations=tuple(Relation(*fact) for fact in facts))], schema)
    assert [part.tolist() for part in labels(layout, schema, Scorer(undirected))] == [2 * gold, 4 * [[1]]]


def test_a_pair_that_the_hypernym_filter_removes_is_left_out_of_the_loss():
    schema, scorer = replace(SCHEMA, pairs=(("Drug", "Illness"),)), Scorer(mesh={"gout": ["C1.2"], "rash": ["C1"]})
    assert labels(Layout([SHORT], schema), schema, scorer)[1].tolist() == [[1], [0]]


def test_masking_hides_all_mentions_of_an_entity_or_none(rng):
    layout = Layout(500 * [SHORT], SCHEMA)
    copies = np.array(noisy_tokens(layout, 0.3, set(), rng)).reshape(500, -1)
    assert {tuple(row) for row in copies[:, [2, 4]]} == {("mirex", "mirex"), ("drug", "drug")}
    assert (copies != SHORT.tokens).mean(0).tolist() == pytest.approx([0, 0, 0.3, 0, 0.3, 0, 0.3, 0.3, 0, 0], abs=0.06)
    assert noisy_tokens(layout, 0.0, set(), rng) == layout.tokens


def test_words_seen_once_are_unknown_half_of_the_time(rng):
    copies = np.array(noisy_tokens(Layout(500 * [SHORT], SCHEMA), 0.0, rare_words([SHORT]), rng)).reshape(500, -1)
    assert (copies == "").mean(0).tolist() == pytest.approx([0.5 * (t != "mirex") for t in SHORT.tokens], abs=0.08)


def test_an_epoch_has_each_document_once_in_batches_of_like_length(rng):
    documents = toy_corpus(30)
    first, second = (shuffled_batches(documents, 4, rng) for _ in range(2))
    assert first != second
    assert sorted(d.id for batch in first for d in batch) == sorted(d.id for d in documents)
    assert sum(len({len(d.tokens) for d in batch}) > 1 for batch in first) <= 2  # there are three lengths


def test_batches_built_ahead_by_other_processes_are_those_built_inline(monkeypatch):
    trainer = training(model("dhg", masking=0.5).eval())
    steps, cpu = Steps(trainer.examples, [[SHORT], [TANGLED, SHORT], [TANGLED]], (1, 2)), torch.device("cpu")
    arrive = Parcel.open
    monkeypatch.setattr(Parcel, "open", lambda parcel, _: arrive(parcel, cpu))  # the meta device keeps no values
    ahead, inline = ([trainer.backward(each).item() for each in steps.on(on)] for on in (torch.device("meta"), cpu))
    assert ahead == pytest.approx(inline, rel=1e-6)
    assert len(set(ahead)) == 3


def test_the_learning_rate_rises_and_then_falls(rng):
    trainer = training(model("dhg", lr=0.01, epochs=10, warmup=0.2, decay=True), [SHORT])
    rates = []
    for _ in range(10):
        rates.append(trainer.optimisers[0].param_groups[0]["lr"] / 0.01)
        trainer.step(trainer.examples([SHORT], rng))
    assert rates == pytest.approx([1 / 2, 1, 1, 7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8])


def test_muon_takes_the_steps_of_torchs_own_on_each_matrix_of_a_stack():
    torch.manual_seed(0)
    ours = [torch.zeros(shape) for shape in ((2, 12, 8), (12, 8), (8, 20))]
    theirs = [torch.zeros(shape) for shape in ((12, 8), (12, 8), (12, 8), (8, 20))]
    optimisers = (
        Muon(ours, 0.1, torch.float32),
        torch.optim.Muon(theirs, 0.1, weight_decay=0, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for weight in ours:
            weight.grad = torch.randn_like(weight)
        for weight, gradient in zip(theirs, [*ours[0].grad, ours[1].grad, ours[2].grad], strict=True):
            weight.grad = gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close([*ours[0], *ours[1:]], theirs, rtol=0, atol=0.004)  # torch's is in bfloat16
    assert all(weight.std() > 0.03 for weight in ours)


def test_weight_decay_shrinks_muons_matrices():
    weight = torch.eye(4)
    weight.grad = torch.zeros(4, 4)
    Muon([weight], 0.1, torch.float32, weight_decay=0.01).step()
    torch.testing.assert_close(weight, (1 - 0.1 * 0.2 * 4**0.5) * torch.eye(4), rtol=0, atol=0.015)


def test_muon_trains_the_inner_matrices_and_adam_the_rest():
    made = model("gcgcn", width=32, vector_width=32, muon_lr=0.01, context_head=True)
    owners = training(made).owners
    by_muon = {name for name, weight in made.members[0].named_parameters() if isinstance(owners[weight], Muon)}
    assert {"encoder.lstm.weight_hh_l0", "encoder.project.weight", "network.merge.weight"} <= by_muon
    assert not {"encoder.table", "encoder.numbers", "encoder.project.bias", "head.classifier.ee"} & by_muon
    assert "head.context.distances" not in by_muon


def test_gradients_are_clipped(rng):
    trainer = training(model("gcgcn", clip=0.01), [TANGLED])
    trainer.step(trainer.examples([TANGLED], rng))
    assert torch.cat([weight.grad.flatten() for weight in trainer.weights]).norm().item() == pytest.approx(0.01, 1e-3)


def test_the_moving_average_is_scored_and_training_goes_on_from_the_latest_weights(rng):
    made = model("dhg", lr=0.1, average=0.2)
    trainer, bias = training(made, [SHORT]), made.members[0].head.classifier.bias
    average = bias.detach().clone()
    for decay in (1 / 10, 2 / 11, 0.2, 0.2):
        trainer.step(trainer.examples([SHORT], rng))
        latest = bias.detach().clone()
        average = decay * average + (1 - decay) * latest
    torch.testing.assert_close(trainer.averaged.members[0].head.classifier.bias.detach(), average)
    assert torch.equal(bias, latest)
