import csv
import io
import json

import pytest

from docgraph.document import Prediction, Relation
from docgraph.errors import InputError
from docgraph.formats import docred, pubtator
from docgraph.formats.records import parse
from docgraph.formats.rows import COLUMNS, cell, render_jsonl, render_table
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
    return document, [Prediction(*document.entities[:2], relation, 0.87654321, sentences, sentences or (0, 1))]


def submission(*results):
    file = io.StringIO()
    docred.write_submission((docred.render(*result) for result in results), file)
    return file.getvalue()


def from_pubtator(text):
    (document,) = map(parse, pubtator.split(text.splitlines(), "test"))
    return document


def test_json_lines_hold_ids_names_types_score_and_sentences():
    text = render_jsonl(*result(from_pubtator(SOURCE), sentences=(0, 2)))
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
        "evidence": [0, 2],
        "evidence_texts": ["Zolène | rash.", "Zolène caused rash and fever."],
        "head_mentions": [{"start": 0, "end": 6, "text": "Zolène"}, {"start": 26, "end": 32, "text": "Zolène"}],
        "tail_mentions": [{"start": 9, "end": 13, "text": "rash"}, {"start": 40, "end": 44, "text": "rash"}],
    }


def test_only_docred_ids_become_integers():
    record = json.loads(render_jsonl(*result(docred.parse(DOCRED))))
    assert (record["head"], record["tail"], record["sentence_texts"]) == (1, 0, ["Orm lies in New Vale ."])
    genes = build_document("1", "a b", [(0, 1, "Gene", "007"), (2, 3, "Gene", "12")])
    assert json.loads(render_jsonl(*result(genes)))["head"] == "007"


def test_a_table_has_a_row_per_relation_with_evidence_across_sentences():
    assert render_table(*result(from_pubtator(SOURCE), sentences=()), "\t") == (
        "7\tMESH:C1\tMESH:D1\tCID\t0.876543\tZolène\trash\tChemical\tDisease\t\t\t0 1\tZolène | rash. It itched.\n"
    )


@pytest.mark.parametrize("text", ["word " * 10_000, "x" * 40_000, "\U0001d6fc" * 17_000], ids=len)
def test_a_cell_fits_a_spreadsheet_and_says_that_it_was_cut(text):
    assert 30_000 < len(cell(text).encode("utf-16-le")) // 2 < 32_767 and cell(text).endswith("[cut to fit a cell]")
    assert cell(text[:15_999]) == text[:15_999]


@pytest.mark.parametrize("delimiter", [",", "\t"])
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
def test_cells_stay_text(name, shown, delimiter):
    size = len(name)
    document = build_document(name, name + " rash", [(0, size, name, name), (size + 1, size + 5, "Disease", "D")])
    (row,) = csv.DictReader(io.StringIO(render_table(*result(document), delimiter)), COLUMNS, delimiter=delimiter)
    assert [row[column] for column in ("document", "head", "head_name", "head_type")] == [shown] * 4
    assert row["sentence_texts"] == shown + " rash"


def test_submission_indexes_the_vertex_set():
    document = docred.parse(DOCRED)
    text = submission((document, []), result(document, "P17"), result(document, "P131"))
    fact = {"title": "Orm | town", "h_idx": 1, "t_idx": 0, "evidence": [0]}
    assert json.loads(text) == [fact | {"r": "P17"}, fact | {"r": "P131"}]
    assert json.loads(submission((document, []))) == []


def test_submission_refuses_other_input():
    with pytest.raises(InputError, match=r"write \.jsonl instead"):
        submission(result(from_pubtator(SOURCE)))


def test_pubtator_is_the_input_with_its_relations_replaced():
    document = from_pubtator(SOURCE + "7\tCID\tMESH:C1\tMESH:D9\n")
    expected = SOURCE + "7\tCID\tMESH:C1\tMESH:D1\n\n" + SOURCE + "\n"
    assert pubtator.render(*result(document)) + pubtator.render(document, []) == expected


@pytest.mark.parametrize("text", ["Zol works.\n\nA rash\tcame.", "  Zol and a rash", "Zol.\u2028Then a rash. \n"])
def test_other_formats_become_pubtator_that_reads_back(text):
    zol, rash = text.index("Zol"), text.index("rash")
    document = build_document("x", text, [(zol, zol + 3, "Chemical", "C"), (rash, rash + 4, "Disease", "D")])
    again = from_pubtator(pubtator.render(*result(document)))
    assert (again.tokens, again.spans, again.entities) == (document.tokens, document.spans, document.entities)
    assert again.relations == (Relation("C", "D", "CID"),)


def test_docred_becomes_pubtator():
    assert pubtator.render(*result(docred.parse(DOCRED), "P17")).splitlines() == [
        "Orm _ town|t|Orm lies in New Vale .",
        "Orm _ town|a|It is small .",
        "Orm _ town\t0\t3\tOrm\tLOC\t1",
        "Orm _ town\t12\t20\tNew Vale\tLOC\t0",
        "Orm _ town\tP17\t1\t0",
        "",
    ]
