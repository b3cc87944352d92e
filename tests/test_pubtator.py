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
    ("old", "new", "what"),
    [
        ("\t52\t55", "\t53\t56", "mention"),
        ("\t52\t55", "\t52\tx", "mention"),
        ("\t52\t55\ttea\t", " 52 55 tea ", "mention"),
        ("\t52\t55\ttea", "\t66\t77\tNO ABSTRACT", "mention"),
        ("1\t52", "9\t52", "mention"),
        ("1\tCID", "# a | note | here\n1\tCID", "line"),
        ("1\tCID", "9\tCID\tA\tB\n1\tCID", "line"),
        ("1|t|", "# made by hand\n\n1|t|", "line"),
        ("\n\n", "\n\n-----\n\n", "line"),
        ("1\tCID", "1\tCID\tC9\n1\tCID", "relation"),
    ],
)
def test_one_odd_line_is_counted_and_never_costs_its_document(old, new, what):
    (first, second), clean = read(CLEAN.replace(old, new)), read(CLEAN)
    assert (first.entities, first.relations, second) == (clean[0].entities, clean[0].relations, clean[1])
    assert [kind for kind, _ in first.passed_over] == [what]


@pytest.mark.parametrize("names", [("title", "abstract", "body"), ("front", "title_1", "paragraph"), ("t", "a", "a")])
def test_named_passages_are_joined_by_one_space(names):
    lines = [f"5|{name}|{text}" for name, text in zip(names, ["Tea", "It hurt", "Gout came"], strict=True)]
    first, second = read("\n".join([*lines, "5\t12\t16\tGout\tDisease\tD1", ""]) * 2)
    assert first == second
    assert (first.text, first.borders, first.entities[0].name) == ("Tea It hurt Gout came", (0, 1, 3, 5), "Gout")
    assert read(first.source) == [first]


def test_a_document_with_no_mention_is_raw():
    bare, related = read("1|t|Tea\n1|a|It hurt.\n\n2|t|Tea\n2\tCID\tC1\tD1\n")
    assert (bare.annotated, bare.labelled, bare.borders) == (False, False, (0, 1, 4))
    assert (related.annotated, related.labelled, related.relations) == (False, True, (Relation("C1", "D1", "CID"),))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("|t|Z", "|t|>Z", "f, line 3, document '1': offsets 0-7 hold '>Zorbiu', not 'Zorbium'"),
        ("|a|l", "|a|a l", "f, line 4, document '1': offsets 21-42 hold 'a liver and skin dama'"),
        ("\n1\t", "\nPMID1\t", "f, line 3, document '1': a malformed mention"),
        ("\t", " ", "f, line 3, document '1': a malformed mention"),
        ("1|t|Zorbium | naïve rats", "", "f, line 2: found '1|a|liver"),
        ("|", " ", "f, line 1: found '1 t Zorbium"),
    ],
)
def test_a_broken_document_is_named_and_the_next_is_read(old, new, message):
    first, second = CLEAN.split("\n\n")
    error, document = read(f"{first.replace(old, new)}\n\n{second}")
    assert isinstance(error, InputError) and str(error).startswith(message)
    assert isinstance(document, Document) and document == read(CLEAN)[1]
