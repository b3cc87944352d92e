import io

import pytest

from docgraph.document import Relation
from docgraph.errors import InputError
from docgraph.formats import bioc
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
    return list(map(parse, bioc.read_xml(io.BytesIO(text.encode()), "f")))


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
    with pytest.raises(InputError, match="does not join two entities"):
        bioc.parse(RECORD | {"relations": [relation | {"nodes": []}]})


def test_a_null_id_is_counted():
    document = bioc.parse({"id": "1", "passages": [TITLE | {"annotations": [annotation("Species", None, (0, 7))]}]})
    assert (document.entities, document.unlinked) == ((), ("Species",))


def test_an_error_gives_the_offsets_of_the_file():
    body = BODY | {"annotations": [annotation("Disease", "D1", (50, 5)) | {"text": "skin"}]}
    with pytest.raises(InputError, match="offsets 50-55 hold 'liver', not 'skin'"):
        bioc.parse(RECORD | {"passages": [TITLE, body]})


@pytest.mark.parametrize("passages", [[TITLE | {"text": None}, BODY], [TITLE, BODY | {"text": None}]])
def test_an_annotation_never_moves_to_another_passage(passages):
    with pytest.raises(InputError, match="no passage has text at offset"):
        bioc.parse(RECORD | {"passages": passages})


def test_broken_xml_keeps_the_documents_before_it():
    document, error = read_xml(XML.replace("</collection>", "<document></wrong>"))
    assert document == EXPECTED
    assert "broken XML after 1 documents (mismatched tag: line 12" in str(error)
