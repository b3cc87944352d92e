import pytest

from docgraph.document import Document, Relation
from docgraph.errors import InputError
from docgraph.formats import pubtator
from docgraph.formats.records import parse

CLEAN = """\
1|t|Zorbium | naïve rats
1|a|liver and skin damage followed tea.
1\t0\t7\tZorbium\tChemical\tMESH:C1
1\t21\t42\tliver and skin damage\tDisease\tD1|D2|-1\tliver damage|skin damage
1\t52\t55\ttea\tChemical\t-1\t
1\tCID\tMESH:C1\tD2

2|t|No abstract, just gout
2\t18\t22\tgout\tDisease\tD3
"""


def read(text):
    return list(map(parse, pubtator.split(text.splitlines(keepends=True), "f")))


def test_a_hand_read_file():
    first, second = read(CLEAN)
    assert " ".join(first.tokens) == "Zorbium | naïve rats liver and skin damage followed tea ."
    assert first.borders == (0, 4, 11)
    found = [(entity.id, entity.type, entity.mentions[0].start, entity.mentions[0].end) for entity in first.entities]
    assert found == [("MESH:C1", "Chemical", 0, 1), ("D1", "Disease", 4, 8), ("D2", "Disease", 4, 8)]
    assert (first.relations, first.unlinked) == ((Relation("MESH:C1", "D2", "CID"),), ("Chemical",))
    assert first.source.split("\n") == CLEAN.split("\n")[:5]
    assert (second.id, second.text, second.entities[0].name) == ("2", "No abstract, just gout", "gout")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "  \n"),
        ("\n", "\t\t\n"),
        ("\n", "\n\n \n"),
        ("\n\n", "\n"),
        ("\n\n", "\n\n\ufeff"),
        ("D3\n", "D3"),
        ("gout\n", "gout\n2|a|\n"),
        ("\tD3", "\t D3"),
        ("\t-1\t", ""),
        ("\t-1\t", "\t-"),
        ("|t|", "|T|"),
        ("\tD2\n", "\tD2\tNovel\n1\tCID\tMESH:C1\tD2\n"),
        ("D3\n", "D3\n2\t18\t22\tgout\tdisease\tD3\n"),
    ],
)
def test_untidy_files_give_the_clean_result(old, new):
    assert read(CLEAN.replace(old, new)) == read(CLEAN)


def test_the_order_of_annotation_lines_does_not_matter():
    lines = CLEAN.split("\n")
    assert read("\n".join(lines[:2] + lines[5:1:-1] + lines[6:])) == read(CLEAN)


def test_a_space_after_the_title_may_be_counted_in_the_offsets():
    (document,) = read("1|t|Title \n1|a|gout\n1\t7\t11\tgout\tDisease\tD1\n")
    assert document.entities[0].name == "gout"


@pytest.mark.parametrize(
    ("type", "ids", "expected"),
    [
        ("GeneOrGeneProduct", "11, 22", ["11", "22"]),
        ("Gene", "11;22", ["11", "22"]),
        ("Disease", "D1|-1", ["D1"]),
        ("SequenceVariant", "c|DEL|1_2|,rs1", ["c|DEL|1_2|", "rs1"]),
        ("ProteinMutation", "tmVar:p|SUB|A|1|G;HGVS:p.A1G", ["tmVar:p|SUB|A|1|G;HGVS:p.A1G"]),
        ("Chemical", "-", [None]),
    ],
)
def test_composite_ids(type, ids, expected):
    assert [id for *_, id in pubtator.split_ids(0, 1, type, ids)] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t0\t7", "\t1\t8", "f, line 3, document '1': offsets 1-8 hold 'orbium ', not 'Zorbium'"),
        ("\t0\t7", "\t0\tx", "f, line 3, document '1': a malformed mention"),
        ("\t0\t7\tZorbium\t", " 0 7 Zorbium ", "f, line 3, document '1': found"),
        ("1\tCID", "9\tCID", "f, line 6, document '1': found"),
        ("1|t|Zorbium | naïve rats", "", "f, line 2: found '1|a|liver"),
    ],
)
def test_a_broken_document_is_named_and_the_next_is_read(old, new, message):
    error, document = read(CLEAN.replace(old, new))
    assert isinstance(error, InputError) and str(error).startswith(message)
    assert isinstance(document, Document) and document == read(CLEAN)[1]
