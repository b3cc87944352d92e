"""Rebuild the ready model, and print the figures of its card: python -m scripts.ready DATA OUT"""

import argparse
import random
from pathlib import Path

import torch

from docgraph import InputError
from docgraph.training import checkpoint
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.checks import fingerprint
from scripts.ready.corpora import Corpora
from scripts.ready.figures import figures
from scripts.ready.lessons import Lessons
from scripts.ready.training import Student, course, learn

THRESHOLD = 0.35  # chosen on CDR dev and ChemDisGene's curated abstracts, with a model that had learnt from neither


def train(data: Corpora, selection: bool, seed: int) -> Checkpoint:
    torch.manual_seed(seed)
    rng = random.Random(seed)
    cdr = data.train if selection else data.train + data.dev
    labelled = cdr + data.biored + data.distant
    lessons = Lessons(labelled, rng)
    student = Student(labelled + lessons.short_texts(8_000))
    # Short texts first: from abstracts alone a model learns which pair is prominent, and not what is said of it.
    learn(student, lessons, [[]] * 1_500, short_texts=32, lr=2.5e-3, dropout=0.1)
    student.own.requires_grad_(False)  # with these, it would learn the abstracts by heart
    early = [(cdr, 0.6), (data.biored, 0.8), (data.distant, 1.0), (data.silent, 0.2)]
    late = [(cdr, 1.0), (data.biored, 0.8), (data.distant, 0.35), (data.silent, 0.07)]
    rounds = [early] * 2 + [late] * 11
    learn(student, lessons, course(rng, *rounds), short_texts=10, lr=1.5e-3, dropout=0.35)
    seen = set(map(fingerprint, labelled + data.silent))
    return Checkpoint(student.finished(), THRESHOLD, ["CID"], len(rounds), refit=not selection, corpus="cdr", seen=seen)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.ready", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds biored/ and chemdisgene/: see the card")
    parser.add_argument("out", type=Path, help="the checkpoint's folder. One that holds a model is only scored")
    parser.add_argument("--selection", action="store_true", help="leave CDR dev out, and score on it in place of test")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    data = Corpora.read(arguments.data)
    if not (arguments.out / "config.json").exists():
        arguments.out.mkdir(parents=True, exist_ok=True)
        checkpoint.save(train(data, arguments.selection, arguments.seed), arguments.out)
    saved, cdr = checkpoint.load(arguments.out), data.dev if arguments.selection else data.test
    if any(map(saved.has_seen, cdr + data.curated)):
        raise InputError(f"{arguments.out} was trained on documents that it would be scored on: give a new folder")
    print(*figures(saved.model, saved.threshold, cdr, data.curated), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(str(error)) from None
