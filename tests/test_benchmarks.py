"""The benchmark's contenders compute the same values. Building a comparison checks that; nothing is timed."""

import json
from argparse import Namespace
from dataclasses import replace

import pytest
import torch

from benchmarks import batches, jobs, measure, run, steps, sweeps
from benchmarks.measure import OURS
from benchmarks.workloads import SHAPES, Workload, generate, lengthened, with_tree
from docgraph.corpora import named
from docgraph.formats.files import read_all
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


@pytest.mark.parametrize("model", ["dhg", "gcgcn"])
def test_the_plain_models_give_our_loss_and_gradients(model):
    chosen = workload(model)
    calls = steps.contenders(chosen, chosen.documents[:3], CPU)  # which compares them
    assert len(calls) == 2 and all(call().isfinite() for call in calls.values())


def test_a_job_reads_renumbered_documents_and_reports_a_failure(tmp_path):
    documents = named.load("sample", "dev")[:2] * 2
    found = read_all([jobs.write_pubtator(tmp_path / "twice.pubtator", documents)])
    assert [replace(d, id=str(n)) for n, d in enumerate(documents, 1)] == found
    (tmp_path / "job.py").write_text("import sys; held = b'x' * 10**8; sys.exit(sys.argv[1] == 'bad' and 'why')")
    args = Namespace(threads=1, device=CPU)
    assert 10**8 < jobs.command(tmp_path, args, "job.py", "good")[1] < 1.5 * 10**8
    with pytest.raises(RuntimeError, match="why"):
        jobs.command(tmp_path, args, "job.py", "bad")


def test_a_lengthened_document_repeats_its_mentions():
    document = workload("dhg").documents[0]
    long = lengthened(document, 3)
    mentions = [mention for entity in long.entities for mention in entity.mentions]
    assert len(long.entities) == len(document.entities)
    assert len(set(mentions)) == 3 * len({mention for entity in document.entities for mention in entity.mentions})
    assert all(long.tokens[mention.start] == mention.text for mention in mentions)
