"""The benchmark's contenders compute the same values. Building a comparison checks that; nothing is timed."""

import json
from dataclasses import replace

import pytest
import torch

from benchmarks import batches, measure, run, sweeps
from benchmarks.measure import OURS
from benchmarks.workloads import SHAPES, Workload, generate, lengthened, with_tree
from docgraph.models.model import PARTS
from docgraph.ops import native

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")


def workload(model):
    documents = [with_tree(document) for document in generate(SHAPES["cdr" if model == "dhg" else "docred"], 4)]
    return Workload(replace(PARTS[model].recipes["default"], width=8, vector_width=4), documents, "generated")


def assert_agree(contenders):
    ours, *peers = (call() for call in contenders.values())
    assert peers
    for found in peers:
        torch.testing.assert_close(found, ours, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", batches.COMPARISONS)
def test_operators_agree_with_their_peers(name):
    torch.manual_seed(0)
    model, build, _ = batches.COMPARISONS[name]
    with torch.compiler.set_stance("force_eager"):
        assert_agree(build(workload(model), 2, CPU))


@pytest.mark.parametrize("name", [*sweeps.OPERATORS, "RGCNConv"])
def test_the_sweeps_agree_with_their_peers(name):
    torch.manual_seed(0)
    cell = sweeps.Cell(nodes=20, heads=3, width=5, hubs=True)
    assert_agree(sweeps.rgcn(cell, CPU) if name == "RGCNConv" else sweeps.operator(name, cell, CPU))


@pytest.mark.parametrize("wrong", [1.01, torch.nan])
def test_a_wrong_peer_is_refused(wrong):
    with pytest.raises(AssertionError, match="peer differs"):
        measure.check({OURS: lambda: [torch.ones(3)], "peer": lambda: [torch.full((3,), wrong)]})


def test_the_fastest_peer_decides():
    assert measure.speedup({OURS: 2, sweeps.BUILDING: 3, "slow": 9, "fast": 5}) == 2.5


@pytest.mark.skipif(not native.TARGETS, reason="the kernels are not built: run `python setup.py build_ext`")
def test_the_command_prints_markdown_and_json(monkeypatch, capsys):
    table = measure.Table("Title", ["what", "speed", "note"], [["sum", measure.Ratio(2.5)]])
    monkeypatch.setattr(run, "SOURCES", [lambda args: [table]])
    monkeypatch.setattr(measure, "keep_freed_memory", lambda: None)
    monkeypatch.setattr("sys.argv", ["run.py", "--json", "--threads", str(torch.get_num_threads())])
    assert run.main() == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == [{"name": "Title: sum, speed", "ratio": 2.5}]
    assert "| what | speed | note |\n| --- | --- | --- |\n| sum | 2.50x |  |\n" in err


@pytest.mark.parametrize("new_entities", [False, True])
def test_a_lengthened_document_repeats_its_mentions(new_entities):
    document = workload("dhg").documents[0]
    long = lengthened(document, 3, new_entities)
    mentions = [mention for entity in long.entities for mention in entity.mentions]
    assert len(long.entities) == len(document.entities) * (3 if new_entities else 1)
    assert len(set(mentions)) == 3 * len({mention for entity in document.entities for mention in entity.mentions})
    assert all(long.tokens[mention.start] == mention.text for mention in mentions)
