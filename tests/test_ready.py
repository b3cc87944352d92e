"""The ready model reads the claim and is what its card says, and the script that rebuilds it runs."""

import gzip
import os
import random
import re
from pathlib import Path

import pytest
import torch

import docgraph
from docgraph.corpora import named
from docgraph.models.batch import Layout
from docgraph.training import checkpoint
from scripts.ready import chemdisgene, training
from scripts.ready.corpora import Corpora, renamed
from scripts.ready.figures import figures
from scripts.ready.lessons import Lessons
from scripts.ready.statements import Statements

CARD = checkpoint.READY / "cdr" / "README.md"


@pytest.fixture(scope="module")
def model():
    return docgraph.load("cdr", precision="float32")


@pytest.fixture(scope="module")
def corpora():
    folder = Path(os.environ.get("DOCGRAPH_DATA", "absent"))
    if not all((folder / name).is_dir() for name in ("cdr", "biored", "chemdisgene")):
        pytest.skip("needs CDR, BioRED and ChemDisGene in $DOCGRAPH_DATA")
    return Corpora.read(folder)


def marked(text):
    """From "{a chemical} and [a disease]"."""
    mentions = [
        (name.start() - 2 * n, name.end() - 2 * n - 2, "Chemical" if name[0][0] == "{" else "Disease", name[1].lower())
        for n, name in enumerate(re.finditer(r"[{\[](.*?)[}\]]", text))
    ]
    return docgraph.build_document("1", re.sub(r"[][{}]", "", text), mentions)


@pytest.mark.parametrize(
    "text, facts",
    [
        ("{Cisplatin} caused [acute kidney injury].", ["cisplatin CID acute kidney injury"]),
        ("{Cisplatin} did not cause [acute kidney injury].", []),
        ("[Pneumonia] was treated with {amoxicillin}.", ["amoxicillin treats pneumonia"]),
        ("{Aspirin} is white. [Hepatitis] is common in Asia.", []),
        ("It is not known whether {zorbium} causes [gout].", []),
        ("{Mesna} prevented {ifosfamide}-induced [cystitis].", ["ifosfamide CID cystitis", "mesna treats cystitis"]),
    ],
)
def test_it_reads_the_claim_and_returns_causes_unless_asked(model, text, facts):
    def found(**options):
        return sorted(f"{p.head.id} {p.relation} {p.tail.id}" for p in model.predict(marked(text), **options))

    assert found(relations=["CID", "treats"]) == facts
    assert found() == [fact for fact in facts if " CID " in fact]


def test_it_remembers_what_it_learnt_from_and_that_is_no_test_document(model, corpora):
    learnt = corpora.train + corpora.dev + corpora.biored + corpora.distant + corpora.silent
    assert all(map(model.checkpoint.has_seen, learnt))
    assert not any(map(model.checkpoint.has_seen, corpora.test + corpora.curated))


def test_the_card_gives_the_scripts_figures(model, corpora):
    stated = {line.split("|")[1]: line for line in CARD.read_text("utf-8").splitlines() if line.startswith("| ")}
    for line in figures(model.model, model.threshold, corpora.test, corpora.curated):
        ours, theirs = (list(map(float, re.findall(r"\d+\.\d", row))) for row in (line, stated[line.split("|")[1]]))
        assert ours == pytest.approx(theirs, abs=0.7)  # another CPU may move a pair across the threshold


def test_statements_are_whole_and_their_mentions_are_their_names():
    names = {"Chemical": ["zorbium", "vitamin Q"], "Disease": ["gout", "sleeping sickness"]}
    statements = Statements(names, random.Random(0))
    documents = [statements.document() for _ in range(1_500)]
    assert [d.text for d in documents if re.search(r"[][{}<>|@#]|\b[BXY]\b", d.text)] == []
    found = {(e.type, m.text.lower()) for d in documents for e in d.entities for m in e.mentions}
    assert found == {(kind, name.lower()) for kind in names for name in names[kind]}
    assert all({r.head, r.tail} <= {e.id for e in d.entities} for d in documents for r in d.relations)


def test_the_trained_table_folds_into_a_plain_checkpoint(corpora, monkeypatch, tmp_path):
    abstracts = renamed(named.load("sample", "train"), "cdr") + corpora.train[:60]
    vocabulary = checkpoint.load("cdr").model.vocabulary.tokenizer
    table = torch.randn(vocabulary.get_vocab_size(), training.WIDE).numpy()
    monkeypatch.setattr(training, "load_vectors", lambda *_: (vocabulary, table))
    monkeypatch.setattr(training, "COMMON", 100)
    lessons, student = Lessons(abstracts, random.Random(0)), training.Student(abstracts)
    training.learn(student, lessons, training.course(lessons.rng, [(abstracts, 0.1)]), 30, lr=1e-3, dropout=0.1)
    assert student.own.weight.any()
    checkpoint.save(checkpoint.Checkpoint(student.finished()), tmp_path)
    batch = student.model.batch(Layout(abstracts[:2], training.SCHEMA))
    torch.testing.assert_close(checkpoint.load(tmp_path).model(batch)[0], student.eval()(batch)[0], atol=5e-3, rtol=0)


def test_chemdisgenes_files_are_joined(tmp_path):
    abstracts = "".join(
        f"{n}|t|Zinc and gout\n{n}\t0\t4\tZinc\tChemical\tMESH:C1\n{n}\t9\t13\tgout\tDisease\tMESH:D1\n\n"
        for n in (1, 2)
    )
    for first, *tables in chemdisgene.PARTS.values():
        files = {f"{name}.tsv.gz": "1\tchem_disease:therapeutic\tMESH:D1\tMESH:C1\n" for name in tables}
        for name, text in (files | {f"{first}.txt.gz": abstracts}).items():
            (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "data" / name).write_bytes(gzip.compress(text.encode()))
    chemdisgene.convert(tmp_path, tmp_path)
    found = [
        renamed(docgraph.read(tmp_path / "chemdisgene" / f"{part}.pubtator.gz"), "x") for part in chemdisgene.PARTS
    ]
    treats = (docgraph.Relation("MESH:C1", "MESH:D1", "treats"),)
    assert [[d.relations for d in part] for part in found] == [[treats, ()], [treats, ()], [treats]]
