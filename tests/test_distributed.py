"""Two CPU processes under torchrun, on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from factories import DEGENERATE, SHORT, TANGLED, examples, model, toy_command, toy_corpus, write_docred
from factories import trainer as training

from docgraph.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named as on Linux")
BATCHES = [[TANGLED, SHORT, SHORT], [SHORT], [TANGLED, DEGENERATE["no two in a sentence"]]]


def gradients():
    """For each model, of a batch that splits unevenly, one with a process left out, and one with an empty graph."""
    found = []
    for name, accumulate in ("dhg", 1), ("gcgcn", 2):
        trainer = training(model(name, context_head=True, accumulate=accumulate), [])
        for batch in BATCHES:
            trainer.backward(examples(trainer, batch))
            found.append([weight.grad.clone() for weight in trainer.weights])
    return found


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    root = Path(__file__).parents[1]
    result = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(root), "CUDA_VISIBLE_DEVICES": ""},
        cwd=root,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_each_process_gets_the_gradients_of_the_whole_batch(tmp_path):
    torchrun(__file__, tmp_path)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), gradients(), rtol=1e-4, atol=1e-4)


def test_a_whole_protocol_finishes_when_the_last_batch_has_one_document(tmp_path):
    command, out = toy_command(tmp_path, train=5), tmp_path / "run"
    printed = torchrun("train.py", *command[1:], "--out", out, "--refit", "--seed", "1", "2")
    assert printed.count("(the median on dev)") == 1
    assert json.loads((out / "run.json").read_text())["processes"] == 2
    assert main(["eval", str(out), "--data", write_docred(tmp_path / "test.json", toy_corpus(3, seed=2))]) == 0
    assert {path.parent.name for path in out.rglob("state.safetensors")} == {"selection"}


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    torch.save(gradients(), Path(sys.argv[1], f"{torch.distributed.get_rank()}.pt"))
    torch.distributed.destroy_process_group()
