"""What holds for every model."""

import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from factories import ABLATIONS, CROWDED, DEGENERATE, EMPTY, SCHEMA, SHORT, TANGLED, logits, model

import docgraph
from docgraph.models.batch import Layout
from docgraph.nn import Dropout
from docgraph.ops import backend
from docgraph.schema import Schema

SAMPLE = Path(docgraph.__file__).parent / "data" / "sample" / "test.pubtator"
VARIANTS = [(name, {"without": (part,)}) for name, parts in ABLATIONS.items() for part in parts] + [
    ("dhg", {"context_head": True, "priors": True, "members": 2, "ranked": True}),
    ("dhg", {"structure_layers": 0, "reasoning_layers": 0}),
    ("gcgcn", {"context_head": True}),
    ("gcgcn", {"without": ("block1", "block2")}),
    ("gcgcn", {"without": ("caggc", "maggc")}),
]


@pytest.fixture(params=["dhg", "gcgcn"])
def made(request):
    return model(request.param, context_head=True)


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_every_parameter_learns(name, settings):
    made = model(name, width=32, **settings).double()
    torch.stack(made(made.batch(Layout([TANGLED, SHORT], SCHEMA)))).sin().sum().backward()
    idle = [key for key, p in made.named_parameters() if p.requires_grad and (p.grad is None or p.grad.norm() < 1e-10)]
    assert idle == []


@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("kernels", ["native", "reference"])
def test_degenerate_documents_give_finite_scores_and_gradients(made, case, kernels):
    with backend(kernels):
        scores = logits(made.train(), [DEGENERATE[case]])
        scores.sum().backward()
    assert scores.shape == (SCHEMA.candidates(DEGENERATE[case]), 2)
    assert scores.isfinite().all()
    # A parameter without any gradient would leave the other processes of a parallel run waiting.
    assert all(p.grad is not None and p.grad.isfinite().all() for p in made.parameters())


def test_scores_do_not_depend_on_the_batch(made):
    documents = [TANGLED, *DEGENERATE.values(), CROWDED, SHORT]
    alone = [logits(made, [document]) for document in documents]
    assert_close(logits(made, [EMPTY, *documents[:3], EMPTY, *documents[3:], EMPTY]), torch.cat(alone))
    assert_close(logits(made, documents[::-1]), torch.cat(alone[::-1]))


def test_an_empty_document_adds_nothing_to_the_gradients(made):
    alone, beside = (
        torch.autograd.grad(logits(made, documents).sum(), list(made.parameters()))
        for documents in ([SHORT], [EMPTY, SHORT, EMPTY])
    )
    assert_close(beside, alone)


def test_scores_do_not_depend_on_the_labels(made):
    assert torch.equal(logits(made, [TANGLED]), logits(made, [replace(TANGLED, relations=())]))


def test_scores_do_not_depend_on_the_back_end(made):
    native = logits(made, [TANGLED, CROWDED, SHORT])
    with backend("reference"):
        assert_close(native, logits(made, [TANGLED, CROWDED, SHORT]))


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_scores_do_not_depend_on_the_order_of_annotation_lines_or_on_relation_lines(name, tmp_path):
    blocks = []
    for block in SAMPLE.read_text("utf-8").strip().split("\n\n"):
        title, abstract, *lines = block.splitlines()
        mentions = [line for line in lines if line.split("\t")[1].isdigit()]
        random.Random(0).shuffle(mentions)
        blocks.append("\n".join([title, abstract, *mentions]))
    (tmp_path / "shuffled.pubtator").write_text("\n\n".join(blocks), "utf-8")
    documents = docgraph.read(SAMPLE)
    made = model(name, documents, Schema.learn(documents), parser="none")
    assert torch.equal(logits(made, docgraph.read(tmp_path / "shuffled.pubtator")), logits(made, documents))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(50_001, 4, requires_grad=True)
    y = Dropout(rate)(x)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = (y == 0).double()  # each column is another quarter of a 64-bit draw
    assert dropped.mean(0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert (dropped[:, 0] * dropped[:, 3]).mean().item() == pytest.approx(rate**2, abs=0.01)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_dropout_takes_any_size_and_rests_outside_training():
    x = torch.randn(3, 5)
    assert [Dropout(0.5)(part).shape for part in (x, x[:0], x.T)] == [(3, 5), (0, 5), (5, 3)]
    assert torch.equal(Dropout(0.5).eval()(x), x)
    assert torch.equal(Dropout(0.0)(x), x)
