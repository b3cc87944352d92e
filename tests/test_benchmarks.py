"""The benchmark's contenders compute the same values. Building a comparison checks that; nothing is timed."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch_geometric.nn import RGCNConv

from benchmarks import aggregation, convolution, measure, steps
from benchmarks.measure import OURS, Figures
from benchmarks.workloads import SHAPES, Workload, generate, lengthened, with_tree
from docgraph.models import Recipe

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")


def workload(model):
    documents = [with_tree(document) for document in generate(SHAPES["cdr" if model == "dhg" else "docred"], 4)]
    return Workload(Recipe(model, width=8, vector_width=4), documents, "generated")


@pytest.mark.parametrize(
    ("model", "build", "count"),
    [
        ("dhg", aggregation.both_passes, 7),
        ("dhg", aggregation.gate, 3),
        ("dhg", aggregation.layer, 2),
        ("gcgcn", partial(convolution.both_passes, False), 4),
        ("gcgcn", partial(convolution.both_passes, True), 4),
    ],
)
def test_operators_agree_with_their_peers(model, build, count):
    torch.manual_seed(0)
    with torch.compiler.set_stance("force_eager"):
        ours, *peers = (call() for call in build(workload(model), 2, CPU, False).contenders.values())
    assert 1 + len(peers) == count
    for found in peers:
        torch.testing.assert_close(found, ours, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model", ["dhg", "gcgcn"])
def test_steps_agree_with_the_reference(model):
    assert all(call().isfinite() for call in steps.step(workload(model), 2, CPU, False).contenders.values())


def test_the_prepared_layer_is_pygs():
    stock, x = RGCNConv(4, 4, 2, bias=False), torch.randn(3, 4)
    edges, types = torch.tensor([[0, 1, 2, 0], [2, 2, 1, 1]]), torch.tensor([0, 0, 1, 0])
    found = aggregation.Convolution(4, 4, 2)(x, [edges[:, types == t] for t in (0, 1)], stock.weight, stock.root)
    torch.testing.assert_close(found, stock(x, edges, types))


@pytest.mark.parametrize("wrong", [1.01, torch.nan])
def test_a_wrong_peer_is_refused(wrong):
    with pytest.raises(AssertionError, match="peer differs"):
        measure.check({OURS: lambda: [torch.ones(3)], "peer": lambda: [torch.full((3,), wrong)]})


def test_the_fastest_peer_decides():
    figures = {name: Figures(seconds, 0, 0) for name, seconds in {OURS: 1, "slow": 9, "fast": 2}.items()}
    result = measure.against_fastest("speed", figures, ["slow", "fast"], 3)
    assert (result.ratio, result.note, result.met) == (2, "fast", False)
    assert replace(result, at_most=True).met


def test_peak_memory_counts_what_is_alive_at_once():
    assert measure.peak_bytes(lambda: [torch.empty(size).numel() for size in (1000, 3000, 2000)], CPU) == 12_000


@pytest.mark.parametrize("new_entities", [False, True])
def test_a_lengthened_document_repeats_its_mentions(new_entities):
    document = workload("dhg").documents[0]
    long = lengthened(document, 3, new_entities)
    mentions = [mention for entity in long.entities for mention in entity.mentions]
    assert len(long.entities) == len(document.entities) * (3 if new_entities else 1)
    assert len(set(mentions)) == 3 * len({mention for entity in document.entities for mention in entity.mentions})
    assert all(long.tokens[mention.start] == mention.text for mention in mentions)
