"""Ids and offsets as the field's tools write them, through each format that can carry them."""

import json

import pytest

import docgraph
from docgraph import InputError, Relation
from docgraph.formats.ids import split_ids


def as_pubtator(text, mentions):
    return "\n".join(
        [f"1|t|{text}", *("\t".join(map(str, ("1", a, b, quote, *rest))) for a, b, quote, *rest in mentions)]
    )


def as_json_lines(text, mentions):
    fields = ("start", "end", "text", "type", "id")
    return json.dumps({"id": "1", "text": text, "mentions": [dict(zip(fields, m, strict=False)) for m in mentions]})


def as_bioc(text, mentions):
    annotations = [
        {"infons": dict(zip(("type", "identifier"), rest, strict=False)), "text": quote}
        | {"locations": [{"offset": start, "length": end - start}]}
        for start, end, quote, *rest in mentions
    ]
    return json.dumps({"id": "1", "passages": [{"offset": 0, "text": text, "annotations": annotations}]})


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "input").write_text(content, "utf-8")
        (document,) = docgraph.read(tmp_path / "input")
        return document

    return load


@pytest.fixture(params=[as_pubtator, as_json_lines, as_bioc])
def read(request, load):
    return lambda text, mentions: load(request.param(text, mentions))


def found(document):
    return [(entity.id, entity.type, *(mention.text for mention in entity.mentions)) for entity in document.entities]


@pytest.mark.parametrize(
    ("type", "field", "expected"),
    [
        ("GeneOrGeneProduct", "11, 22", ["11", "22"]),
        ("Gene", "11;22", ["11", "22"]),
        ("Disease", "D1|-1", ["D1"]),
        ("SequenceVariant", "c|DEL|1_2|,rs1", ["c|DEL|1_2|", "rs1"]),
        ("SequenceVariant", "rs1,p|SUB|A|1|G,c|SUB|G|4|A,C", ["rs1", "p|SUB|A|1|G", "c|SUB|G|4|A,C"]),
        ("Gene", "Focus:9606|11-22", ["11-22"]),
        ("Gene", "Focus:9606", []),
        ("Species", "Tax:9606", ["Tax:9606"]),
        *(("Chemical", none, []) for none in ["-", "-1", "None", "CHEBI:", "MESH:-", "MESH:|CHEBI:", "CUI-less"]),
        *(
            ("Anything", id, [id])
            for id in [
                "tmVar:p|SUB|A|1|G;HGVS:p.A1G",
                "c|Allele|G|-20;Gene:5;RS#:6;VariantGroup:0",
                "p|SUB|A||G",
                "|DEL|5|T",
                "p.A1G,V;CorrespondingGene:5",
                "rs5;VariantGroup:0;RS#:5",
                "g|CNV|7|1_9|DUP",
            ]
        ),
    ],
)
def test_composite_ids(type, field, expected):
    assert list(split_ids(type, field)) == expected


def test_with_no_ids_at_all_the_text_makes_the_entity(read):
    mentions = [(0, 4, "", "Drug"), (9, 13, "", "Drug"), (19, 23, "", "Effect"), (27, 31, "", "Effect")]
    assert found(read("Zorb and ZORB gave gout or zorb", mentions)) == [
        ("zorb", "Drug", "Zorb", "ZORB"),
        ("gout", "Effect", "gout"),
        ("Effect:zorb", "Effect", "zorb"),
    ]


@pytest.mark.parametrize("none", ["-", "-1", "CHEBI:"])
def test_a_mention_that_says_it_has_no_id_is_passed_over(read, none):
    document = read("Zorb and tea", [(0, 4, "Zorb", "Drug", none), (9, 12, "tea", "Drug", none)])
    assert (document.entities, document.unlinked, document.annotated) == ((), ("Drug", "Drug"), True)


@pytest.mark.parametrize(
    ("words", "quote"),
    [
        ("Velox", "VELOX"),
        ("“wet” gout", '"wet" gout'),
        ("β-velox", "b-velox"),
        ("TNF-α", "TNF-alpha"),  # noqa: RUF001
        ("TNF-alpha", "TNF-α"),  # noqa: RUF001
        ("β", "beta"),
        ("Ménière disease", "Meniere disease"),
        ("Ménière disease", "M ni re disease"),
        ("acute gout", "acute gout."),
        ("skin and liver damage", "skin damage"),
    ],
)
def test_offsets_rule_where_the_quote_is_the_same_mention(read, words, quote):
    document = read(f"No {words} came.", [(3, 3 + len(words), quote, "Disease", "D1")])
    assert (found(document), document.passed_over) == ([("D1", "Disease", words)], ())


@pytest.mark.parametrize(
    ("start", "end", "quote"),
    [
        (4, 16, "β-velox gout"),
        (2, 14, "β-velox gout"),
        (3, 14, "β-velox gout"),
        (0, 10, "velox gout"),
        (16, 20, "gout"),
    ],
)
def test_other_words_are_an_error(read, start, end, quote):
    with pytest.raises(InputError, match=f"offsets {start}-{end} hold"):
        read("No β-velox gout came.", [(start, end, quote, "Disease", "D1")])


def test_offsets_in_bytes_are_told_by_the_quotes(read):
    document = read("5 µg β-velox: gout", [(6, 14, "β-velox", "Drug", "C1"), (16, 20, "gout", "Disease", "D1")])
    assert found(document) == [("C1", "Drug", "β-velox"), ("D1", "Disease", "gout")]


TEXT = "Velox gave gout, ataxia, acne and anemia"
SPANS = [(0, 5), (11, 15), (17, 23), (25, 29), (34, 40)]


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ((1, 1), "count from 1;"),
        ((0, -1), "include their end"),
        ((1, 0), "count from 1 and include"),
        ((3, 3), "may count"),
    ],
)
@pytest.mark.parametrize("count", [2, 5])
def test_mentions_that_mostly_cut_words_are_refused(read, slip, cause, count):
    with pytest.raises(InputError, match=cause):
        read(TEXT, [(start + slip[0], end + slip[1], "", "T", str(start)) for start, end in SPANS[:count]])


@pytest.mark.parametrize("span", [(1, 8), (16, 20)])
def test_one_mention_is_enough_to_show_offsets_from_one(read, span):
    with pytest.raises(InputError, match="count from 1;"):
        read("Zorbium caused gout.", [(*span, "", "T", "1")])


def test_so_are_they_when_quoted_as_cut_or_given_in_python(read):
    with pytest.raises(InputError, match="include their end"):
        read(TEXT, [(start, end - 1, TEXT[start : end - 1], "T", "1") for start, end in SPANS])
    with pytest.raises(InputError, match="count from 1"):
        docgraph.build_document("1", TEXT, [(start + 1, end + 1, "T", "1") for start, end in SPANS[:2]])


@pytest.mark.parametrize(
    ("text", "spans", "names"),
    [
        ("antiasthma hyperzorbemia tea", [(4, 10), (16, 20), (25, 28)], ["asthma", "zorb", "tea"]),
        ("rats", [(0, 3)], ["rat"]),
        ("患者服用某药后出现肝炎和痛风症状", [(4, 6), (9, 11), (12, 14)], ["某药", "肝炎", "痛风"]),
    ],
)
def test_real_mentions_inside_words_are_kept(read, text, spans, names):
    assert [entity.name for entity in read(text, [(a, b, "", "T", str(a)) for a, b in spans]).entities] == names


def test_ncbis_bulk_file(load):
    document = load(
        "9|t|Velox in V6E mice.\n9|a|\n9\t0\t5\tVelox\tChemical\t\n"
        "9\t9\t12\tV6E\tProteinMutation\ttmVar:p|SUB|V|6|E;HGVS:p.V6E;VariantGroup:0\n9\t13\t17\tmice\tSpecies\t10090\n"
        + "".join(f"9\t{at}\t{at + 4}\tgout\tDisease\tMESH:D1\n" for at in range(19, 99, 20))
        + "9\tassociate\t10090\tMESH:D1\tNovel\t0.9\n"
    )
    assert [entity.name for entity in document.entities] == ["V6E", "mice"]
    assert (document.unlinked, len(document.passed_over), len(document.relations)) == (("Chemical",), 4, 1)


def test_gnormplus_never_merges_genes_by_their_species(load):
    genes = [(0, 3, "ZR1", "Gene", "Focus:9606|11-5"), (5, 8, "ZR2", "Gene", "Focus:9606|12-6")]
    document = load(as_pubtator("ZR1, ZR2, ZRs", [*genes, (10, 13, "ZRs", "FamilyName", "Focus:9606")]))
    assert (found(document), document.unlinked) == ([("11-5", "Gene", "ZR1"), ("12-6", "Gene", "ZR2")], ("FamilyName",))


def test_aioner_with_relations_added_by_name(load):
    mentions = [(0, 5, "Velox", "Chemical"), (11, 15, "gout", "Disease")]
    document = load(as_pubtator(TEXT, mentions) + "\n1\tCID\tVelox\tgout\n")
    assert found(document) == [("velox", "Chemical", "Velox"), ("gout", "Disease", "gout")]
    assert document.relations == (Relation("velox", "gout", "CID"),)


def xml(infons, relation):
    annotations = "".join(
        f"<annotation id='T{i}'>{infons}<infon key='type'>{type}</infon>"
        f"<location offset='{at}' length='4'></location><text>{text}</text></annotation>"
        for i, (type, at, text) in enumerate([("Drug", 0, "Zorb"), ("Protein", 11, "ZORB")], 1)
    )
    return (
        "<?xml version='1.0' encoding='UTF-8'?><!DOCTYPE collection SYSTEM 'BioC.dtd'><collection><source/>"
        "<document><id>1</id><infon key='tt_curatable'>no</infon><passage><offset>0</offset>"
        f"<text>Zorb binds ZORB.</text>{annotations}</passage>"
        f"<relation id='R1'>{relation}</relation></document></collection>"
    )


@pytest.mark.parametrize(
    "content",
    [
        xml(  # ezTag and TeamTat
            "<infon key='identifier'></infon><infon key='annotator'>a</infon><infon key='updated_at'>2020</infon>",
            "<infon key='type'>Binds</infon><node refid='T1' role=''/><node refid='T2' role=''/>",
        ),
        xml(  # converted from brat
            "<infon key='file'>ann</infon>",
            "<infon key='relation type'>Binds</infon><infon key='type'>Relation</infon>"
            "<node refid='T2' role='Arg2'/><node refid='T1' role='Arg1'/>",
        ),
    ],
    ids=["eztag", "brat"],
)
def test_editors_exports_keep_their_relations(load, content):
    document = load(content)
    assert found(document) == [("zorb", "Drug", "Zorb"), ("Protein:zorb", "Protein", "ZORB")]
    assert document.relations == (Relation("zorb", "Protein:zorb", "Binds"),)
