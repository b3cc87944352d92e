"""The tagger's parts, and the one in the package."""

import itertools
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import docgraph
from docgraph import InputError, tagging
from docgraph.formats.text import build_document, raw_document
from docgraph.tagging import spelling
from docgraph.tagging.abbreviations import definitions
from docgraph.tagging.context import complete
from docgraph.tagging.lexicon import Lexicon, read_terms
from docgraph.tagging.linker import Linker
from docgraph.tagging.spans import Span, decode, encode, places, room
from docgraph.tagging.storage import SHIPPED
from docgraph.tagging.tagger import untagged

TERMS = [
    ("Chemical", "D000077152", "Olanzapine"),
    ("Chemical", "D000077152", "LY 170053"),
    ("Chemical", "D000001", "beta-Carotene"),
    ("Disease", "D000002", "Anemia"),
    ("Disease", "D000003", "Aplasia"),
    ("Disease", "D000003", "Anemia"),
    ("Disease", "D000003", "Red Cell Aplasia"),
]
TEXTS = [
    "Cisplatin caused acute kidney injury (AKI) in six patients. AKI was prevented by amifostine.",
    "",
    "We saw hepatotoxicity after olanzapine. Zorbatinib, a new kinase inhibitor, caused neutropenia.",
    " ?! ",
    "Pneumonia was treated with amoxicillin \ud800 and \u03b2-carotene in \u0130zmir (\u0130Z).",
]


@pytest.fixture(scope="module")
def tagger():
    return tagging.load()


def found(tagger, text):
    [document] = tagger([raw_document("1", text)])
    return {mention.text: entity.id for entity in document.entities for mention in entity.mentions}


def test_spellings_of_one_name_meet():
    names = ["\u03b2-Carotene", "beta carotene", "An\u00e9mia", "anaemia", "LY-170053", "ly\n170053", "", "--"]
    assert spelling.normalised(names) == [*["betacarotene"] * 2, *["anemia"] * 2, *["ly170053"] * 2, "", ""]


def test_hashes_are_polynomials_and_join():
    words = ["red", "", "c\u00e9ll", "redc\u00e9ll"]
    hashes, scales = spelling.hashed(words)
    base = int(spelling.BASE)
    assert hashes.tolist() == [sum(ord(c) * base ** (n + 1) for n, c in enumerate(word)) % 2**64 for word in words]
    assert hashes[:1] + scales[:1] * hashes[2:3] == hashes[3]


def test_a_words_grams_do_not_depend_on_its_neighbours():
    words = ["a", "kidney", "of"]
    rows, counts = spelling.grams(words, 1000)
    assert rows.tolist() == [row for word in words for row in spelling.grams([word], 1000)[0]]
    assert counts.sum() == len(rows)


def test_the_lexicon_finds_names_after_a_round_trip():
    lexicon = Lexicon(Lexicon.of(TERMS).arrays())
    assert lexicon.find(["ly170053", "anemia", "anemi", ""]) == [TERMS[0][:2], TERMS[3][:2], None, None]
    assert lexicon.names[lexicon.number("D000003")] == "Aplasia"
    assert lexicon.number("D0000771529") is lexicon.number("D00000") is lexicon.number("Z") is None
    assert Lexicon.of([]).find(["anemia"]) == [None]


def test_names_are_marked_inside_one_sentence():
    document = raw_document("1", "Pure red-cell aplasia. It was red. Cell aplasia")
    marks = Lexicon.of(TERMS).marks(*spelling.hashed(spelling.normalised(document.tokens)), room([document]))
    assert (marks >> 4).tolist() == [0, 2, 4, 4, 8 | 1, 0, 0, 0, 0, 0, 0, 1]


def test_terms_as_people_save_them(tmp_path):
    path = tmp_path / "terms.tsv"
    path.write_bytes(b"\xef\xbb\xbfType\tID\tName\r\n\r\nDisease\tMESH:D1\tGout \r\n")
    assert read_terms(path) == [("Disease", "D1", "Gout")]
    path.write_text("Disease\tD1\tGout\nDisease,D2,Flu\n")
    with pytest.raises(InputError, match="line 2"):
        read_terms(path)


def test_the_linker_tries_plurals_and_salts_and_keeps_to_the_type():
    linker = Linker(Lexicon.of(TERMS), {"Drug": "Chemical"})
    names = [("olanzapine hydrochloride",), ("unknown", "beta-carotenes"), ("anemia",), ("olanzepine",)]
    assert list(linker(("Drug", each) for each in names).values()) == [("D000077152",), ("D000001",), (), ()]


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("We saw acute kidney injury (AKI; n = 3).", [("acute kidney injury", "AKI")]),
        ("Give 5-fluorouracil [5-FU] daily", [("5-fluorouracil", "5-FU")]),
        ("It was acute. Kidney injury (AKI) rose (p < 0.05) in rats (males) (12).", []),
    ],
)
def test_definitions(text, pairs):
    assert [(text[a:b], text[c:d]) for a, b, c, d in definitions(text)] == pairs


def test_abbreviations_follow_their_long_forms():
    document = raw_document("1", "Heart failure (HF) and heart rate (HR). HF and HR fell.")
    spans = [Span(0, 2, "Disease", 5), Span(3, 4, "Chemical", 5), Span(14, 15, "Disease", 5)]
    mentions = [(document.text[m.start : m.end], m.type, m.names[0]) for m in complete(document, spans)]
    assert mentions == [(text, "Disease", "Heart failure") for text in ("Heart failure", "HF", "HF")]


def test_decoding_finds_the_likeliest_valid_tags():
    document, types, rng = raw_document("1", "A b c. D"), ["X", "Y"], np.random.default_rng(0)

    def choices(start):
        if start == len(document.tokens):
            yield []
            return
        yield from choices(start + 1)
        for end, type in itertools.product(range(start + 1, 6 if start == 4 else 5), types):
            yield from ([(start, end, type), *rest] for rest in choices(end))

    def tags(spans):
        marks = [(document.spans[2 * a], document.spans[2 * b - 1], type, None) for a, b, type in spans]
        return encode(build_document("1", document.text, marks), types)

    every = list(choices(0))
    table = np.array(list(map(tags, every)))
    for logits in rng.uniform(-1.4, 1.4, (20, 2, 5, 9)):
        best = [every[each[np.arange(5), table].sum(1).argmax()] for each in logits]
        decoded = decode(logits.reshape(10, 9), [document, document], types)
        assert [[span[:3] for span in spans] for spans in decoded] == best


def test_untagged_knows_nothing_of_the_mentions():
    text = "It is hyperkalemic. cisplatin did it."
    annotated = build_document("1", text, [(11, 18, "Disease", "D"), (20, 29, "Chemical", "C")])
    assert untagged(annotated) == replace(raw_document("1", text), labelled=True)


def test_the_shipped_tagger_links_to_current_mesh(tagger):
    assert found(tagger, TEXTS[0]) == {
        "Cisplatin": "D002945",
        "acute kidney injury": "D058186",
        "AKI": "D058186",
        "amifostine": "D004999",
    }
    assert found(tagger, TEXTS[2])["olanzapine"] == "D000077152"
    assert found(tagger, TEXTS[2])["Zorbatinib"] == "Chemical:zorbatinib"
    assert found(tagger, "Statins cause myopathy.")["Statins"] == "D019161"  # CDR says simvastatin


def test_a_disease_is_drug_induced_only_where_something_is_blamed(tagger):
    assert tagger.name(found(tagger, "Hepatitis is common in Asia.")["Hepatitis"]) == "Hepatitis"
    assert found(tagger, "Isoniazid caused hepatitis.")["hepatitis"] == "D056486"


def test_wordings_that_no_list_holds_are_guessed(tagger):
    names = ["severe tumours of the liver", "renal or gastric cancers", "qwzx"]
    linked = tagger.linker(("Disease", (name,)) for name in names)
    assert list(linked.values()) == [("D008113",), ("D007680", "D013274"), ()]


def test_names_and_retired_ids(tagger):
    assert tagger.name("MESH:D002945") == "Cisplatin"
    assert tagger.name("C076029") == "Olanzapine"
    assert tagger.name("Chemical:zorbatinib") is None
    assert tagger.current("MESH:C076029") == "MESH:D000077152"
    assert tagger.current("C059500", ["RES", "resveratrol"]) == "D000077185"
    assert tagger.current("C059500", ["aspirin"]) == "C059500"


def test_the_result_does_not_depend_on_the_batch_or_on_pickling(tagger):
    documents = [raw_document(str(number), text) for number, text in enumerate(TEXTS)]
    together = pickle.loads(pickle.dumps(tagger))(documents)
    assert together == [tagger([document])[0] for document in documents]
    assert [bool(places(document)) for document in together] == [True, False, True, False, True]
    assert tagger([]) == []


def test_text_to_relations():
    [prediction] = docgraph.load("cdr").predict("A patient developed acute kidney injury caused by cisplatin.")
    assert (prediction.head.preferred_name, prediction.tail.preferred_name) == ("Cisplatin", "Acute Kidney Injury")


@pytest.mark.parametrize("name", ["lexicon.npz", "linker.json", "weights-*", "tokenizer.json"])
def test_a_damaged_folder_is_refused(tmp_path, name):
    [path] = shutil.copytree(SHIPPED, tmp_path / "copy").glob(name)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged"):
        tagging.load(tmp_path / "copy")


def test_a_tagger_and_a_model_are_not_taken_for_each_other():
    with pytest.raises(InputError, match="--tagger"):
        docgraph.load(SHIPPED)
    with pytest.raises(InputError, match="no trained tagger"):
        tagging.load(SHIPPED.with_name("cdr"))
