import io

import pytest

from docgraph.document import Relation
from docgraph.errors import InputError
from docgraph.formats import bioc, files
from docgraph.formats.records import parse
from docgraph.formats.text import build_document

MENTIONS = [(0, 7, "Chemical", "C1"), (8, 29, "Disease", "D1"), (8, 29, "Disease", "D2")]
EXPECTED = build_document("1", "Zorbium liver and skin damage", MENTIONS, [Relation("C1", "D2", "CID")], breaks=[8])

XML = """<collection><document><id>1</id>
<passage><offset>0</offset><text>Zorbium</text>
  <annotation id="0"><infon key="type">Chemical</infon><infon key="MESH">C1</infon>
    <location offset="0" length="7"/><text>Zorbium</text></annotation></passage>
<passage><offset>8</offset><text>liver and skin damage</text>
  <annotation id="1"><infon key="type">Disease</infon><infon key="MESH">D1|D2</infon>
    <location offset="8" length="21"/><text>liver and skin damage</text></annotation>
  <annotation id="2"><infon key="type">Disease</infon><infon key="MESH">D1</infon>
    <infon key="CompositeRole">IndividualMention</infon>
    <location offset="8" length="5"/><location offset="23" length="6"/><text>liver damage</text></annotation></passage>
<relation><infon key="relation">CID</infon><infon key="Chemical">C1</infon><infon key="Disease">D2</infon></relation>
</document></collection>"""


def annotation(type, identifier, *locations):
    places = [{"offset": offset, "length": length} for offset, length in locations]
    return {"id": type, "infons": {"type": type, "identifier": identifier}, "locations": places}


TITLE = {"offset": 0, "text": "Zorbium", "annotations": [annotation("Chemical", "C1", (0, 7))]}
BODY = {"offset": 50, "text": "liver and skin damage", "annotations": [annotation("Disease", "D1,D2", (50, 21))]}
RECORD = {
    "id": "1",
    "passages": [TITLE, BODY],
    "relations": [{"infons": {"type": "CID", "entity1": "C1", "entity2": "D2"}}],
}
REFERENCE = {
    "offset": 90,
    "text": "Tea",
    "infons": {"section_type": "REF"},
    "annotations": [annotation("X", "9", (90, 3))],
}


def read_xml(text):
    return list(map(parse, files.split_xml(io.BufferedReader(io.BytesIO(text.encode())), "f")))


def test_xml_passes_over_the_parts_of_a_composite_mention():
    assert read_xml(XML) == [EXPECTED]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"id": "PMC9", "pmid": 1},
        {"id": "PMC9", "passages": [TITLE | {"infons": {"article-id_pmid": "1"}}, BODY]},
        {"passages": [TITLE, BODY, REFERENCE]},
        {"passages": [{"offset": 0, "sentences": [TITLE, BODY]}]},
        {"passages": [TITLE, BODY | {"text": "", "sentences": [BODY | {"annotations": []}]}]},
        {"passages": [TITLE, BODY | {"annotations": [annotation("Disease", "D1,D2", (50, 5), (65, 6))]}]},
        {"relations": [{"infons": {"type": "CID", "role1": {"identifier": "C1"}, "role2": {"identifier": "D2"}}}]},
        {"relations": [{"infons": {"type": "CID", "role1": "Chemical|C1", "role2": "Disease|D2"}}]},
    ],
)
def test_ways_to_write_one_document(changes):
    assert bioc.parse(RECORD | changes) == EXPECTED


def test_a_relation_may_point_to_annotations():
    relation = {"infons": {"type": "CID"}, "nodes": [{"refid": "Chemical"}, {"refid": "Disease"}]}
    document = bioc.parse(RECORD | {"relations": [relation]})
    assert document.relations == (Relation("C1", "D1", "CID"), Relation("C1", "D2", "CID"))


@pytest.mark.parametrize("refids", [[], ["Chemical"], ["Chemical", "Disease", "Chemical"], ["Chemical", "absent"]])
def test_a_relation_without_two_ends_is_counted_as_unread(refids):
    odd = {"infons": {"type": "CID"}, "nodes": [{"refid": refid} for refid in refids]}
    document = bioc.parse(RECORD | {"relations": [odd, *RECORD["relations"]]})
    assert (document.entities, document.relations) == (EXPECTED.entities, EXPECTED.relations)
    assert document.unread_relations == 1


@pytest.mark.parametrize(
    "roles", [("Arg1", "Arg2"), ("e1", "e2"), ("Subject", "Object"), ("head", "tail"), ("Cause", "Theme"), ("", "arg2")]
)
@pytest.mark.parametrize("step", [1, -1])
def test_roles_give_the_direction_in_any_order(roles, step):
    nodes = [{"refid": refid, "role": role} for refid, role in zip(["Chemical", "Disease"], roles, strict=True)]
    document = bioc.parse(RECORD | {"relations": [{"infons": {"type": "CID"}, "nodes": nodes[::step]}]})
    assert [(relation.head, relation.tail) for relation in document.relations] == [("C1", "D1"), ("C1", "D2")]


@pytest.mark.parametrize(
    "key",
    [
        *("Identifier", "MeSH", "ChEBI", "NCBI Gene", "NCBI Gene identifier", "GeneID", "NCBI_Taxonomy", "OrganismID"),
        *("conceptid", "concept_id", "CUI", "OMIM", "normalized_id", "UniProt ID", "id"),
    ],
)
def test_the_id_may_stand_under_many_names(key):
    infons = {"type": "Chemical", "valid": "true", "annotator_id": "5", "sentence_id": "1", key: "C1"}
    title = TITLE | {"annotations": [TITLE["annotations"][0] | {"infons": infons}]}
    assert bioc.parse(RECORD | {"passages": [title, BODY]}) == EXPECTED


def test_an_infon_that_repeats_the_annotations_name_is_no_id():
    title = TITLE | {"annotations": [TITLE["annotations"][0] | {"id": "T1", "infons": {"type": "Drug", "id": "T1"}}]}
    assert [entity.id for entity in bioc.parse({"id": "1", "passages": [title]}).entities] == ["zorbium"]


def test_index_terms_of_no_length_never_cost_their_document():
    terms = [annotation("MeSH_Indexing_Chemical", f"C{n}", (0, 0)) for n in range(5)]
    document = bioc.parse(RECORD | {"passages": [TITLE | {"annotations": TITLE["annotations"] + terms}, BODY]})
    assert (document.entities, document.passed_over) == (EXPECTED.entities, (("annotation", "with no location"),) * 5)


def test_an_annotation_with_no_location_is_counted_with_its_relations():
    title = TITLE | {"annotations": [*TITLE["annotations"], {"id": "S", "infons": {"type": "Species"}}]}
    relation = {"infons": {"type": "In"}, "nodes": [{"refid": "Chemical"}, {"refid": "S"}]}
    document = bioc.parse(RECORD | {"passages": [title, BODY], "relations": [relation]})
    assert document.entities == EXPECTED.entities
    assert [what for what, _ in document.passed_over] == ["annotation", "relation"]


def test_names_that_start_again_in_each_passage_are_looked_up_there():
    def passage(offset, ids):
        marks = [annotation("Gene", id, (offset + 2 * i, 1)) | {"id": str(i)} for i, id in enumerate(ids)]
        relation = {"infons": {"type": "Bind"}, "nodes": [{"refid": "0"}, {"refid": "1"}]}
        return {"offset": offset, "text": "A B", "annotations": marks, "relations": [relation]}

    passages = [passage(0, "12"), passage(4, "34")]
    document = bioc.parse({"id": "1", "passages": passages, "relations": passages[0]["relations"]})
    assert document.relations == (Relation("1", "2", "Bind"), Relation("3", "4", "Bind"))
    assert document.unread_relations == 1  # the document's own could mean either


def test_byte_offsets_count_from_each_passage():
    marks = [annotation("Chemical", "C1", (20, 10)) | {"text": "β-zorbium"}, annotation("Disease", "D1", (36, 4))]
    passages = [
        {"offset": 0, "text": "Ménière's"},
        {"offset": 14, "text": "5 µg β-zorbium gave gout", "annotations": marks},
    ]
    assert [e.name for e in bioc.parse({"id": "1", "passages": passages}).entities] == ["β-zorbium", "gout"]


@pytest.mark.parametrize(
    ("record", "annotated", "labelled"),
    [
        (RECORD | {"relations": []}, True, True),
        ({"id": "1", "passages": [TITLE]}, True, False),
        ({"id": "1", "passages": [TITLE | {"annotations": []}], "relations": []}, False, False),
        (RECORD | {"passages": [TITLE | {"annotations": []}]}, False, True),
    ],
)
def test_what_a_document_brings(record, annotated, labelled):
    document = bioc.parse(record)
    assert (document.annotated, document.labelled) == (annotated, labelled)


def test_a_null_id_is_counted():
    document = bioc.parse({"id": "1", "passages": [TITLE | {"annotations": [annotation("Species", None, (0, 7))]}]})
    assert (document.entities, document.unlinked) == ((), ("Species",))


def test_an_error_gives_the_offsets_of_the_file():
    body = BODY | {"annotations": [annotation("Disease", "D1", (50, 5)) | {"text": "skin"}]}
    with pytest.raises(InputError, match="offsets 50-55 hold 'liver', not 'skin'"):
        bioc.parse(RECORD | {"passages": [body]})


@pytest.mark.parametrize("passages", [[TITLE | {"text": None}, BODY], [TITLE, BODY | {"text": None}]])
def test_an_annotation_never_moves_to_another_passage(passages):
    document = bioc.parse(RECORD | {"passages": passages})
    assert {entity.name for entity in document.entities} == {document.text}
    assert [what for what, _ in document.passed_over] == ["mention"]


def test_broken_xml_keeps_the_documents_before_it():
    document, error = read_xml(XML.replace("</collection>", "<document></wrong>"))
    assert document == EXPECTED
    assert "broken XML after 1 documents (mismatched tag: line 12" in str(error)
