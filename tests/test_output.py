import csv
import io
import json
import weakref
from dataclasses import replace

import pytest

from docgraph.document import Prediction, Relation
from docgraph.errors import InputError
from docgraph.formats import docred, pubtator
from docgraph.formats.docred import write_submission
from docgraph.formats.pubtator import write_pubtator
from docgraph.formats.records import parse
from docgraph.formats.report import write_report
from docgraph.formats.rows import write_jsonl, write_tsv
from docgraph.formats.text import build_document

SOURCE = (
    "7|t|Zolène | rash.\n"
    "7|a|It itched. Zolène caused rash and fever.\n"
    "7\t0\t6\tZolène\tChemical\tMESH:C1\n"
    "7\t9\t13\trash\tDisease\tMESH:D1\n"
    "7\t26\t32\tZolène\tChemical\tMESH:C1\n"
    "7\t40\t44\trash\tDisease\tMESH:D1\n"
    "7\t49\t54\tfever\tDisease\t-1\n"
)
DOCRED = {
    "title": "Orm | town",
    "sents": [["Orm", "lies", "in", "New", "Vale", "."], ["It", "is", "small", "."]],
    "vertexSet": [
        [{"name": "New Vale", "sent_id": 0, "pos": [3, 5], "type": "LOC"}],
        [{"name": "Orm", "sent_id": 0, "pos": [0, 1], "type": "LOC"}],
    ],
}


def result(document, relation="CID", sentences=(0,)):
    """The document, with one prediction from its first entity to its second."""
    return document, [Prediction(*document.entities[:2], relation, 0.87654321, sentences)]


def written(write, *results):
    file = io.StringIO()
    write(iter(results), file)
    return file.getvalue()


def from_pubtator(text):
    (document,) = map(parse, pubtator.split(text.splitlines(), "test"))
    return document


def test_json_lines_hold_ids_names_types_score_and_sentences():
    text = written(write_jsonl, result(from_pubtator(SOURCE), sentences=(0, 2)))
    assert json.loads(text) == {
        "document": "7",
        "head": "MESH:C1",
        "tail": "MESH:D1",
        "relation": "CID",
        "score": 0.876543,
        "head_name": "Zolène",
        "tail_name": "rash",
        "head_type": "Chemical",
        "tail_type": "Disease",
        "sentences": [0, 2],
        "sentence_texts": ["Zolène | rash.", "Zolène caused rash and fever."],
    }


def test_only_docred_ids_become_integers():
    record = json.loads(written(write_jsonl, result(docred.parse(DOCRED))))
    assert (record["head"], record["tail"], record["sentence_texts"]) == (1, 0, ["Orm lies in New Vale ."])
    genes = build_document("1", "a b", [(0, 1, "Gene", "007"), (2, 3, "Gene", "12")])
    assert json.loads(written(write_jsonl, result(genes)))["head"] == "007"


def test_tsv_has_a_header_and_a_row_per_relation():
    header, row = written(write_tsv, result(from_pubtator(SOURCE), sentences=(0, 2))).splitlines()
    assert header.split("\t") == list(json.loads(written(write_jsonl, result(from_pubtator(SOURCE)))))
    assert row == (
        "7\tMESH:C1\tMESH:D1\tCID\t0.876543\tZolène\trash\tChemical\tDisease\t0 2\t"
        "Zolène | rash. Zolène caused rash and fever."
    )


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-2", "'-2"),
        ("@SUM(1)", "'@SUM(1)"),
        ("\t=1", "'=1"),
        ('"=1"', '"=1"'),
        ("a\t=1\r\n=2", "a =1 =2"),
    ],
)
def test_tsv_cells_stay_text(name, shown):
    size = len(name)
    document = build_document(name, name + " rash", [(0, size, name, name), (size + 1, size + 5, "Disease", "D")])
    (row,) = csv.DictReader(io.StringIO(written(write_tsv, result(document))), dialect="excel-tab")
    assert [row[column] for column in ("document", "head", "head_name", "head_type")] == [shown] * 4
    assert row["sentence_texts"] == shown + " rash"


def test_submission_indexes_the_vertex_set():
    document = docred.parse(DOCRED)
    text = written(write_submission, (document, []), result(document, "P17"), result(document, "P131"))
    assert json.loads(text) == [{"title": "Orm | town", "h_idx": 1, "t_idx": 0, "r": r} for r in ("P17", "P131")]
    assert json.loads(written(write_submission, (document, []))) == []


def test_submission_refuses_other_input():
    with pytest.raises(InputError, match=r"write \.jsonl instead"):
        written(write_submission, result(from_pubtator(SOURCE)))


def test_pubtator_is_the_input_with_its_relations_replaced():
    document = from_pubtator(SOURCE + "7\tCID\tMESH:C1\tMESH:D9\n")
    expected = SOURCE + "7\tCID\tMESH:C1\tMESH:D1\n\n" + SOURCE + "\n"
    assert written(write_pubtator, result(document), (document, [])) == expected


@pytest.mark.parametrize("text", ["Zol works.\n\nA rash\tcame.", "  Zol and a rash", "Zol.\u2028Then a rash. \n"])
def test_other_formats_become_pubtator_that_reads_back(text):
    zol, rash = text.index("Zol"), text.index("rash")
    document = build_document("x", text, [(zol, zol + 3, "Chemical", "C"), (rash, rash + 4, "Disease", "D")])
    again = from_pubtator(written(write_pubtator, result(document)))
    assert (again.tokens, again.spans, again.entities) == (document.tokens, document.spans, document.entities)
    assert again.relations == (Relation("C", "D", "CID"),)


def test_docred_becomes_pubtator():
    assert written(write_pubtator, result(docred.parse(DOCRED), "P17")).splitlines() == [
        "Orm _ town|t|Orm lies in New Vale .",
        "Orm _ town|a|It is small .",
        "Orm _ town\t0\t3\tOrm\tLOC\t1",
        "Orm _ town\t12\t20\tNew Vale\tLOC\t0",
        "Orm _ town\tP17\t1\t0",
        "",
    ]


@pytest.mark.parametrize("write", [write_jsonl, write_tsv, write_submission, write_pubtator, write_report])
def test_writers_write_as_they_go_and_keep_nothing(write):
    class Id(str):  # a plain string cannot be watched
        pass

    document, file, alive = docred.parse(DOCRED), io.StringIO(), weakref.WeakSet()

    def results():
        for number in range(20):
            alive.add(id := Id(f"doc{number}"))
            yield result(replace(document, id=id))
            assert id in file.getvalue()
            assert len(alive) <= 2

    write(results(), file)
    assert "doc19" in file.getvalue()
