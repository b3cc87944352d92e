import gzip
import io
import json
import pickle
import random
import sys
import tracemalloc

import pytest

from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats import files
from docgraph.formats.text import raw_document

pytest.importorskip("ijson")


def pubtator(i):
    return f"{i}|t|Zörb tea.\n{i}|a|Gout came.\n{i}\t0\t4\tZörb\tChemical\tC1\n{i}\tCID\tC1\tD1\n\n"


def record(i):
    mentions = [{"start": 0, "end": 4, "type": "Chemical", "id": "C1"}]
    relations = [{"head": "C1", "tail": "D1", "relation": "CID"}]
    return {"id": str(i), "text": "Zörb tea. Gout came.", "mentions": mentions, "relations": relations}


def bioc(i):
    annotation = {"infons": {"type": "Chemical", "identifier": "C1"}, "locations": [{"offset": 0, "length": 4}]}
    passages = [{"offset": 0, "text": "Zörb tea.", "annotations": [annotation]}, {"offset": 10, "text": "Gout came."}]
    relations = [{"infons": {"type": "CID", "entity1": "C1", "entity2": "D1"}}]
    return {"id": str(i), "passages": passages, "relations": relations}


def xml(i):
    return f"""<document><id>{i}</id><passage><offset>0</offset><text>Zörb tea. Gout came.</text><annotation>
    <infon key="type">Chemical</infon><infon key="identifier">C1</infon><location offset="0" length="4"/></annotation>
    </passage><relation><infon key="type">CID</infon><infon key="entity1">C1</infon><infon key="entity2">D1</infon>
    </relation></document>"""


def docred(i):
    vertices = [[{"name": "Zörb", "type": "LOC", "sent_id": 0, "pos": [0, 1]}]]
    labels = [{"h": 0, "t": 0, "r": "P1", "evidence": [0]}]
    return {"title": str(i), "sents": [["Zörb", "tea"]], "vertexSet": vertices, "labels": labels}


def dumps(value, indent=None):
    return json.dumps(value, ensure_ascii=False, indent=indent)


FORMATS = {
    "pubtator": lambda ids: "".join(map(pubtator, ids)),
    "json lines": lambda ids: "".join(dumps(record(i)) + "\n" for i in ids),
    "indented objects": lambda ids: "".join(dumps(record(i), 1) for i in ids),
    "bioc xml": lambda ids: f"<?xml version='1.0'?>\n<collection>{''.join(map(xml, ids))}</collection>",
    "bioc json": lambda ids: dumps({"source": "", "documents": list(map(bioc, ids))}, 1),
    "bioc collections": lambda ids: dumps([{"documents": [bioc(i)]} for i in ids]),
    "bioc lines": lambda ids: "".join(dumps(bioc(i)) + "\n" for i in ids),
    "pubtator3": lambda ids: dumps({"PubTator3": list(map(bioc, ids))}),
    "docred": lambda ids: dumps(list(map(docred, ids))),
}
ARTICLE = """<PubmedArticle><MedlineCitation><PMID>{}</PMID><Article><ArticleTitle>Zörb tea.</ArticleTitle>
<Abstract><AbstractText>Gout came.</AbstractText></Abstract></Article></MedlineCitation></PubmedArticle>"""
RAW_FORMATS = {
    "pubmed xml": lambda ids: f"<PubmedArticleSet>{''.join(map(ARTICLE.format, ids))}</PubmedArticleSet>",
    "nbib": lambda ids: "".join(f"PMID- {i}\nTI  - Zörb tea.\nAB  - Gout\n      came.\n\n" for i in ids),
    "csv": lambda ids: "pmid,title,abstract\n" + "".join(f"{i},Zörb tea.,Gout came.\n" for i in ids),
    "raw json lines": lambda ids: "".join(dumps({"id": i, "text": "Zörb tea. Gout came."}) + "\n" for i in ids),
    "raw pubtator": lambda ids: "".join(f"{i}|t|Zörb tea.\n{i}|a|Gout came.\n\n" for i in ids),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(files.read(tmp_path / "input"))

    return read


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "docred"])
def test_every_format_gives_the_same_documents(read, format):
    documents = read(FORMATS[format]([1, 2]))
    assert [document.id for document in documents] == ["1", "2"]
    assert documents == read(pubtator(1) + pubtator(2))


@pytest.mark.parametrize("format", RAW_FORMATS)
def test_every_raw_format_gives_the_same_documents(read, format):
    documents = read(RAW_FORMATS[format]([1, 2]))
    assert documents == [raw_document(id, "Zörb tea. Gout came.") for id in "12"]


@pytest.mark.parametrize("format", FORMATS | RAW_FORMATS)
def test_records_can_be_parsed_in_another_process(read, tmp_path, format):
    documents = read((FORMATS | RAW_FORMATS)[format]([1, 2]))
    assert [files.parse(pickle.loads(pickle.dumps(record))) for record in files.split(tmp_path / "input")] == documents


@pytest.mark.parametrize("format", FORMATS | RAW_FORMATS)
def test_gzip_windows_and_standard_input(read, monkeypatch, format):
    text = (FORMATS | RAW_FORMATS)[format]([1, 2])
    clean = read(text)
    assert [document.tokens[0] for document in clean] == ["Zörb", "Zörb"]
    windows = f"\n{text}\n".replace("\n", "\r\n").encode("utf-8-sig")
    assert read(windows) == read(gzip.compress(windows)) == clean
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text.encode()))))
    assert files.read_all(["-"]) == clean
    with pytest.raises(InputError, match="standard input"):
        files.read_all(["-"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no document"),
        (b" \n", "holds no document"),
        (b"[]", "holds no document"),
        (pubtator(1).encode("utf-16"), "in UTF-16"),
        (pubtator(1).encode("utf-16-le"), "in UTF-16"),
        (gzip.compress(pubtator(1).encode())[:-9], "a damaged gzip file"),
        (b'{"id": "1", "text": "\\ud800", "mentions": []}', "not valid UTF-8"),
        (b'{"id": ' + b"[" * 100_000, "broken JSON"),
        (b"<a>" * 5000 + b"</a>" * 5000, "holds no document"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_gives_one_error(read, content, message):
    (error,) = read(content)
    assert isinstance(error, InputError) and message in str(error) and "input" in str(error)


def test_read_all_raises(tmp_path):
    with pytest.raises(InputError, match="absent: cannot be read"):
        files.read_all([tmp_path / "absent"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pubtator(1).encode() + pubtator(2).encode("latin-1") + pubtator(3).encode(), "line 6, document '2'"),
        (f"{dumps(record(1))}\n{{oops\n{dumps(record(3))}", "line 2: broken JSON"),
        (dumps([docred(1), docred(2) | {"sents": []}, docred(3)]), "document 2 ('2'): entity 0"),
        (f"<collection>{xml(1)}{xml(2).replace('4', '44')}{xml(3)}</collection>", "document 2 ('2'): the mention"),
    ],
    ids=range(4),
)
def test_reading_goes_on_after_a_broken_document(read, content, message):
    first, error, last = read(content)
    assert (first.id, last.id) == ("1", "3")
    assert isinstance(error, InputError) and message in str(error)


@pytest.mark.parametrize(
    "line", ["{oops", "{", "oops", '{"id": "0", "text": "cut sho', 'ort", "mentions": []}', "[1, 2"]
)
def test_a_bad_first_json_line_costs_only_itself(read, line):
    error, *documents = read(f"{line}\n{FORMATS['json lines']([1, 2])}")
    assert "line 1: broken JSON" in str(error) and [document.id for document in documents] == ["1", "2"]


@pytest.mark.parametrize("ending", ["", "oops]"])
def test_broken_json_keeps_the_documents_before_it(read, ending):
    document, error = read(f"[{dumps(docred(1))}, {ending}")
    assert document.id == "1" and "broken JSON after 1 documents" in str(error)


@pytest.mark.parametrize("format", ["pubtator", "json lines", "bioc xml", "pubtator3", "pubmed xml", "nbib", "csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, format):
    def peak(count):
        (tmp_path / "input").write_text((FORMATS | RAW_FORMATS)[format](range(count)), "utf-8")
        tracemalloc.start()
        try:
            assert sum(isinstance(result, Document) for result in files.read(tmp_path / "input")) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Both files fill several of the reader's buffers. A document, if kept, would take over 1,000 bytes.
    assert peak(1500) - peak(1000) < 500 * 200


def check(results):
    assert results
    for result in results:
        if isinstance(result, InputError):
            assert len(str(result).encode().splitlines()) == 1
        else:
            assert result.borders[-1] == len(result.tokens)
            assert all(0 <= m.start < m.end <= len(result.tokens) for e in result.entities for m in e.mentions)


@pytest.mark.parametrize("format", FORMATS | RAW_FORMATS)
def test_mangled_bytes_give_a_result_or_a_one_line_error(read, format):
    rng = random.Random(format)
    clean = (FORMATS | RAW_FORMATS)[format]([1, 2]).encode()
    junk = [b"", b"9" * 5000, "²".encode(), *(bytes([byte]) for byte in b'\x00\xff\t\n\r |-.09"\\<>&[]{},')]
    for _ in range(300):
        content = bytearray(gzip.compress(clean, mtime=0) if rng.random() < 0.1 else clean)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 1, 5, 40])] = rng.choice(junk)
        check(read(bytes(content)))


def mutations(value):
    """`value` with any one of its parts replaced by something of another kind."""
    yield from (None, True, -1, 10**12, 1.5, "", "x\ny", [], [[]], {})
    if isinstance(value, dict):
        yield from (value | {key: other} for key in value for other in mutations(value[key]))
    elif isinstance(value, list):
        yield from ([*value[:i], other, *value[i + 1 :]] for i, item in enumerate(value) for other in mutations(item))


@pytest.mark.parametrize("make", [record, bioc, docred])
def test_any_value_in_any_place_gives_a_result_or_a_one_line_error(read, make):
    records = list(mutations(make(1)))
    results = read(dumps(records))
    assert len(results) == len(records)
    check(results)


def test_a_key_of_the_users_own_is_not_taken_for_a_wrapper(tmp_path):
    lines = [
        {"meta": {"documents": ["a.pdf"]}, "id": "1", "text": "One.", "mentions": []},
        {"id": "2", "text": "Two.", "mentions": [], "documents": [{"file": "b.pdf"}]},
    ]
    (tmp_path / "notes").write_text("\n".join(map(json.dumps, lines)))
    assert [document.id for document in files.read(tmp_path / "notes")] == ["1", "2"]


@pytest.mark.parametrize("step", [1, -1])
def test_wrapped_and_bare_documents_in_one_file_lose_none_silently(step, tmp_path):
    bare = {"id": "1", "passages": [{"offset": 0, "text": "One."}]}
    (tmp_path / "mixed").write_text("\n".join(map(json.dumps, [bare, {"PubTator3": [bare]}][::step])))
    first, second = files.read(tmp_path / "mixed")
    assert first.id == "1"
    assert isinstance(second, InputError)


@pytest.mark.parametrize(("words", "mentions", "what"), [(500_001, 0, "text"), (40_000, 20, "mentions")])
def test_too_many_characters_are_refused_before_tokenising(words, mentions, what, tmp_path):
    spans = [{"start": 0, "end": 2 * words, "type": "T", "id": str(number)} for number in range(mentions)]
    (tmp_path / "long").write_text(json.dumps({"id": "1", "text": "a " * words, "mentions": spans}))
    [error] = files.read(tmp_path / "long")
    assert f"characters of {what}, and the limit is 1,000,000" in str(error)
