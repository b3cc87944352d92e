import csv
import io
import sqlite3
from dataclasses import replace

import pytest

from docgraph.document import Prediction
from docgraph.evidence import evidence, sentences_of
from docgraph.formats import docred
from docgraph.formats.summary import Summary, facts
from docgraph.formats.text import build_document


def lookup(id, names):
    current = {"C000001": "D000001"}.get(id, id)
    return current, {"D000001": "Zolène"}.get(current)


def found(id, text, score, head="D000001", tail="D000002", relation="CID", types=("Chemical", "Disease")):
    """A document in which every "zol" and "rash" is a mention, with a prediction that joins them."""
    words = {"zol": (types[0], head), "rash": (types[1], tail)}
    mentions = [(n, n + len(w), *words[w]) for w in words for n in range(len(text)) if text.lower().startswith(w, n)]
    document = build_document(id, text, mentions)
    return predicted(document, *sorted(document.entities, key=lambda e: e.name.lower() != "zol"), relation, score)


def predicted(document, head, tail, relation, score):
    heads, tails = sentences_of(document, head), sentences_of(document, tail)
    return document, [Prediction(head, tail, relation, score, tuple(sorted(heads & tails)), evidence(heads, tails))]


def written(*results, undirected=False):
    summary, file = Summary(sqlite3.connect(":memory:")), io.StringIO()
    for result in results:
        summary.add(facts(*result, undirected, lookup))
    summary.write(file, ",")
    return file.getvalue()


def rows(*results, **options):
    return list(csv.DictReader(io.StringIO(written(*results, **options).removeprefix("\ufeff"))))


def test_a_row_has_its_names_documents_best_score_and_best_sentence():
    assert written(
        found("a", "Zol eased a rash.", 0.99, relation="treats"),
        found("b", "Zol gave a rash.", 0.5),
        found(
            "c d", "Zol was given, and later a rash came. A zol rash, we think.", 0.9, "MESH:D000001", "MESH:D000002"
        ),
        found("e", "Zol again gave a rash.", 0.7, head="C000001"),
    ) == (
        "\ufeffhead,head_name,relation,tail,tail_name,documents,score,sentence,document_ids\n"
        'D000001,Zolène,CID,D000002,rash,3,0.9,"A zol rash, we think.","""c d"" e b"\n'
        "D000001,Zolène,treats,D000002,rash,1,0.99,Zol eased a rash.,a\n"
    )


def test_a_pmid_is_one_document_and_another_id_only_with_the_same_text():
    def count(id):
        [row] = rows(found(id, "Zol, rash.", 0.5), found(id, "Zol, rash.", 0.8), found(id, "Rash, zol.", 0.6))
        return row["documents"], row["score"], row["sentence"]

    assert (count("31452104"), count("1")) == (("1", "0.8", "Zol, rash."), ("2", "0.8", "Zol, rash."))


def test_entities_that_never_meet_give_the_sentence_that_introduces_each():
    [row] = rows(found("a", "We gave zol. All was well. More zol followed. Then a rash came. The rash left.", 0.5))
    assert row["sentence"] == "We gave zol. [...] Then a rash came."


def test_one_id_under_two_types_is_two_concepts():
    gene = found("a", "Zol, rash.", 0.5, head="9606", types=("Gene", "Disease"))
    assert len(rows(gene, found("b", "Zol, rash.", 0.5, head="9606", types=("Species", "Disease")))) == 2


@pytest.mark.parametrize("id", ["e1", "T12", "entity_0", "0"])
def test_ids_that_only_number_entities_never_merge_two_drugs(id):
    def result(text, drug):
        document = build_document(text, text, [(0, 3, "Chemical", drug), (5, 9, "Disease", "D000002")])
        return predicted(document, *document.entities, "CID", 0.5)

    table = rows(result("Zol, rash.", id), result("Tea, rash.", id), result("zol: rash.", "T3"))
    assert [(row["head_name"], row["documents"]) for row in table] == [("Zol", "2"), ("Tea", "1")]


def test_order_counts_only_where_relations_have_a_direction():
    results = [found(h, "Zol, rash.", 0.5, h, t, types=("Gene", "Gene")) for h, t in ("12", "21")]
    assert [row["documents"] for row in rows(*results)] == ["1", "1"]
    assert [row["documents"] for row in rows(*results, undirected=True)] == ["2"]


def test_docred_entities_are_told_apart_by_name_and_not_by_index():
    def result(title, *names):
        vertices = [[{"name": name, "sent_id": 0, "pos": [n, n + 1], "type": "LOC"}] for n, name in enumerate(names)]
        document = docred.parse({"title": title, "sents": [list(names)], "vertexSet": vertices})
        return predicted(document, *document.entities[-2:], "P17", 0.5)

    table = rows(result("A", "Orm", "Vale"), result("B", "Ull", "Tarn"), result("C", "Ull", "Orm", "Vale"))
    assert [(row["head"], row["tail"], row["document_ids"]) for row in table] == [
        ("Orm", "Vale", "A C"),
        ("Ull", "Tarn", "B"),
    ]


def test_cells_stay_text_and_small_while_the_count_stays_whole():
    document, predictions = found("", "=zol+rash", 0.5, head="@zol")
    [row] = rows(*((replace(document, id=str(30_000_000 + n)), predictions) for n in range(4_000)))
    assert (row["head"], row["sentence"], row["documents"]) == ("'@zol", "'=zol+rash", "4000")
    *ids, last = row["document_ids"].removesuffix(" [cut to fit a cell]").split()
    assert len(row["document_ids"]) < 32_767 and int(last) == 30_000_000 + len(ids)
