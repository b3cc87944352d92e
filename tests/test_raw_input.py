"""Inputs that bring no annotations: plain text, folders, tables and PubMed's exports."""

import bz2
import gzip
import json

import pytest

import docgraph
from docgraph import InputError
from docgraph.formats import files


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="input"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(files.read(name))

    return read


def texts(documents):
    return [(document.id, document.text) for document in documents]


@pytest.mark.parametrize(
    "text",
    [
        "Velox caused gout.",
        "We screened title, abstract, and text\nof 3 trials, 4 reviews, and 5 letters\n",
        "Title, abstract and keywords were searched.\nOf these, 12 remained.",
        "Title\nVelox in gout\n\nAbstract\nIt hurt, badly.",
        "Title: Velox; gout\nAbstract: It hurt; badly.",
        "Title\tVelox in gout\nAbstract\tIt hurt.",
        "[Gout due to velox]. Two cases.",
        '["Velox" gout, a case]. It hurt.',
        "[1] Velox caused gout.\n[2] Tea did not.",
        "{beta}-blockers caused gout.",
        "<5% of patients had gout.",
        "Home | News | Velox caused gout\nHome | Sport | None",
        "\tVelox hurt.\n\tTea did not.\n",
        "Genes with |t| > 2 were kept.\nPr(>|t|)\nDose\t10\t20\t30\t40",
        "1,2,3-trizorbane caused gout\n",
        "Velox caused gout in rats, and tea did not.\n\nTable 1\nGroup\tBody\tLiver\nA\t1\t2\n",
        "Velox caused gout.\n\nCase\tAge\tDose\tSex\tEvent\n1\t45\t70\tMale\tgout\n2\t51\t80\tMale\tnone\n",
        "Velox caused gout.\nMale 10 20 30\nMale 5 6 7\n",
        "<i>Velox</i> caused gout.",
        "Velox (5 \x02 10 mg, \x032 days) caused gout.",
        "1. Introduction\n\nVelox hurt (PMID: 12345678).\n\n2. Methods\n",
    ],
)
@pytest.mark.parametrize("name", ["input", "note.txt"])
def test_prose_is_one_document_named_by_its_path(read, text, name):
    (document,) = read(text.replace("\n", "\r\n").encode("utf-8-sig"), name)
    assert (document.id, document.text, document.annotated, document.labelled) == (name, text, False, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1|a|It hurt.\n1\t3\t7\thurt\tDisease\tD1\n", "start each document with"),
        ("1 Velox\n1 It hurt.\n1\t0\t5\tVelox\tChemical\tC1\n", "damaged PubTator"),
        ("|t|Velox\n", "damaged PubTator"),
        ('"id": "1", "text": "It hurt."}', "damaged JSON"),
        ("{'id': '1', 'text': 'It hurt.'}", "broken JSON"),
        ('{id: 1, text: "It hurt."}', "broken JSON"),
        ('[{"id": "1", "text": "It hu', "broken JSON"),
        ('["It hurt."]', "where an object"),
        ('{"id": "1", "note": "It hurt."}', "'text' is missing"),
        ("hurt.</text></passage></document>", "damaged XML"),
        ("<article><body><p>It hurt.</p></body></article>", "supported format"),
        ("<!DOCTYPE html>\n<html><body>It hurt.</body></html>", "an HTML page"),
        (b"%PDF-1.7\nIt hurt.", "a PDF file"),
        (b"PK\x03\x04It hurt.", "an office or zip file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "a binary file"),
        (bz2.compress(b"It hurt."), "a binary file"),
        ("It hurt.".encode("utf-16"), "in UTF-16"),
        ("Ménière".encode("latin-1"), "not valid UTF-8"),
        ("TY  - JOUR\nTI  - Velox\nER  - \n", "RIS"),
        ("%0 Journal Article\n%T Velox\n", "EndNote"),
        ("FN Clarivate Analytics Web of Science\nVR 1.0\nPT J\nTI Velox\nER\n", "Web of Science"),
        ("1. J. 2020;1:2.\n\nVelox.\n\nRoe A.\n\nIt hurt.\n\nPMID: 12345678\n\n\n2. J. 2021;2:3.\n", "format PubMed"),
        ("1: Roe A. Velox. J. 2020;1:2. PMID:\n12345678.\n\n2: Doe B. Tea. J. 2021;2:3.\n", "format PubMed"),
        ("12345678\n22345678\n32345678", "format PubMed"),
        ("12345678\tVelox hurt.\n22345678\tTea did not.\n", "no column named"),
        ("Velox hurt.\n12345678 0 5 Velox Chemical C1\n", "damaged PubTator"),
        ("T1\tDrug 0 5\tVelox\n", "brat"),
        ("pmid,year,notes\n1,2020,It hurt.\n", "no column named"),
        ("PT\tTI\tAB\nJ\tVelox\tIt hurt.\n", "no column named"),
        ("word " * 200_001, "the limit is 1,000,000"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_damaged_and_foreign_files_are_never_plain_text(read, content, message):
    (error,) = read(content, "input.txt")
    assert isinstance(error, InputError) and message in str(error) and str(error).startswith("input.txt")


@pytest.mark.parametrize("name", ["a.json", "a.PubTator", "a.xml.gz", "a.nbib", "a.csv"])
def test_a_name_that_promises_a_format_rules_out_plain_text(read, name):
    (error,) = read("Too many requests", name)
    assert isinstance(error, InputError)


ROWS = [("1", "Velox It hurt, badly."), ("2", "Tea")]


@pytest.mark.parametrize(
    "table",
    [
        'pmid,title,abstract\n1,Velox,"It hurt, badly."\n2,Tea,\n',
        'pmid, title, abstract\n1, Velox, "It hurt, badly."\n2, Tea,\n',
        "My export\npmid\ttitle\tabstract\tnotes\n1\tVelox\tIt hurt, badly.\n2\tTea\n",
        "PMID;TITLE;ABSTRACT\n1;Velox;It hurt, badly.\n2;Tea",
        "Abstract\tTitle\tid\nIt hurt, badly.\tVelox\t1.0\n\tTea\t2.0\n",
        "id|title|text\n1|Velox|It hurt, badly.\n2|Tea|\n",
        'sep=,\nAbstracts,,\n,,\n\nID,Title,Text,,\n\n1,Velox,"It hurt, badly.",,\n,,\nID,Title,Text\n2,Tea,,,\n',
        '"Authors","Title","Source title","DOI","Abstract","PubMed ID"\n'  # Scopus
        '"Roe, A.","Velox","J","10.1/a","It hurt, badly.","1"\n"Doe, B.","Tea","J","2","[No abstract available]",""\n',
        # Europe PMC
        'SOURCE,EXTERNAL_ID,TITLE,ABSTRACT\nMED,1,<i>Velox</i>,"<p>It hurt&#44; badly.</p>"\nMED,2,Tea,\n',
    ],
    ids=range(9),
)
@pytest.mark.parametrize("name", ["input", "a.CSV", "a.tsv"])
def test_tables_as_they_are_saved(read, table, name):
    documents = read(table, name)
    assert texts(documents) == ROWS
    assert (documents[0].borders, documents[0].annotated, documents[0].passed_over) == ((0, 1, 6), False, ())


def test_rows_without_an_id_are_named_by_their_line(read):
    found = read('Text\n"Two\nlines"\n\nIt hurt, badly.\n', "a.csv")
    assert texts(found) == [("a.csv:2", "Two\nlines"), ("a.csv:5", "It hurt, badly.")]
    assert texts(read('\n{"text": "Tea"}', "a.jsonl")) == [("a.jsonl:2", "Tea")]


def test_a_tsv_that_quotes_nothing(read):
    found = read('id\ttext\n1\t"Velox" hurt\n2\t"Tea\n3\tA 5" cut\n4\t"A ""b"""\n')
    assert texts(found) == [("1", '"Velox" hurt'), ("2", '"Tea'), ("3", 'A 5" cut'), ("4", 'A "b"')]


def test_two_stray_quotes_swallow_no_rows(read):
    found = read('id\ttext\n1\t"Velox\n2\tTea\n3\tCut 5"\n4\t"Two\n\tlines"\n')
    assert texts(found) == [("1", '"Velox'), ("2", "Tea"), ("3", 'Cut 5"'), ("4", "Two\n\tlines")]


def test_a_cell_that_says_it_is_missing_is_empty(read):
    found = read('"","pmid","doi","title","abstract"\n"1",NA,"10.1/a",NA,"It hurt."\n"2",nan,None,"Tea",NULL\n')
    assert texts(found) == [("10.1/a", "It hurt."), ("input:3", "Tea")]


def test_a_row_is_not_taken_for_a_missing_header(read):
    (error,) = read("1\ttitle\tVelox\n1\tabstract\tIt hurt.\n", "a.tsv")
    assert "no column named" in str(error)


@pytest.mark.parametrize(
    ("row", "message"), [("2,It hurt, badly", "3 cells under 2"), ('2,"It hurt, b', "a broken row")]
)
def test_a_broken_row_costs_only_itself(read, row, message):
    first, error, last = read(f"id,text\n1,Tea\n{row}\n3,Velox\n")
    assert texts([first, last]) == [("1", "Tea"), ("3", "Velox")] and f"line 3: {message}" in str(error)


def test_a_long_cell_is_read_whole(read):
    assert len(read("id,text\n1," + "a" * 200_000)[0].text) == 200_000


def test_missing_text_is_counted(read):
    titled, empty = read("id,title,notes\n1,Tea,It hurt.\n2,,\n")
    assert [what for document in (titled, empty) for what, _ in document.passed_over] == ["abstract", "document"]


def test_pubmeds_csv_is_refused_with_the_way_to_abstracts(read):
    (error,) = read("PMID,Title,Authors,Citation,First Author,Journal/Book\n1,Tea,Roe A,J 2020,Roe A,J\n", "a.csv")
    assert "holds no abstracts" in str(error) and "format PubMed" in str(error)


XML = """<?xml version="1.0" ?>
<!DOCTYPE PubmedArticleSet PUBLIC "-//NLM//DTD PubMedArticle, 1st January 2025//EN" "pubmed_250101.dtd">
<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID Version="1">1</PMID><Article>
  <Journal><Title>A journal</Title></Journal><ArticleTitle><i>Velox</i> and Ca<sup>2+</sup></ArticleTitle>
  <Abstract><AbstractText Label="AIM" NlmCategory="OBJECTIVE">To <b>test</b>
    it.</AbstractText><AbstractText Label="RESULTS">It hurt (p &lt; 0.05).</AbstractText>
    <CopyrightInformation>Ours</CopyrightInformation></Abstract></Article>
  <OtherAbstract Language="fre"><AbstractText>Non.</AbstractText></OtherAbstract>
  <CommentsCorrectionsList><CommentsCorrections><PMID>99</PMID></CommentsCorrections></CommentsCorrectionsList>
</MedlineCitation><PubmedData/></PubmedArticle>
<PubmedArticle><MedlineCitation><PMID>2</PMID><Article><ArticleTitle>[Tea].</ArticleTitle></Article></MedlineCitation>
</PubmedArticle>
<PubmedBookArticle><BookDocument><PMID>3</PMID><Book><BookTitle>Drugs</BookTitle></Book>
  <Abstract><AbstractText Label="UNLABELLED">A book.</AbstractText></Abstract></BookDocument></PubmedBookArticle>
<DeleteCitation><PMID>4</PMID></DeleteCitation></PubmedArticleSet>"""
MEDLINE = """
PMID- 1
OWN - NLM
TI  - Velox and
      Ca2+
AB  - AIM: To test it. RESULTS: It hurt \n      (p < 0.05).
CI  - Ours
AD  - A clinic,
      somewhere.
OAB - Non.

PMID- 2
TI  - [Tea].
PMID- 3
BTI - Drugs
AB  - A book.
"""


@pytest.mark.parametrize("content", [XML, gzip.compress(XML.encode()), MEDLINE], ids=["efetch", "baseline", "nbib"])
def test_pubmeds_exports(read, content):
    documents = read(content)
    first = "Velox and Ca2+ AIM: To test it. RESULTS: It hurt (p < 0.05)."
    assert texts(documents) == [("1", first), ("2", "[Tea]."), ("3", "Drugs A book.")]
    assert documents[0].borders == (0, 4, 10, 20)


@pytest.mark.parametrize("content", [XML.replace("<PMID>2</PMID>", ""), MEDLINE.replace("PMID- 2\n", "")], ids="xn")
def test_a_record_without_its_pmid_is_named(read, content):
    first, error, last = read(content)
    assert (first.id, last.id) == ("1", "3") and "no PMID" in str(error)


@pytest.mark.parametrize("end", ["A book", "<PubmedBookArticle>", "edBookArticle><Book"])
def test_a_download_that_was_cut_short_keeps_its_whole_records(read, end):
    *documents, error = read(XML[: XML.index(end)])
    assert len(documents) == 2 and "broken XML after 2 documents" in str(error)


@pytest.mark.parametrize("before", [0, 1, 5, 6, 100])
def test_batches_from_efetch_in_one_file(read, before):
    first = XML.ljust(files.HEAD - before)  # the next declaration falls across two reads
    assert texts(read(first + XML + XML)) == texts(read(XML)) * 3


def test_pubmed_centrals_id_and_a_foreign_abstract_in_medline(read):
    found = read("PMC - PMC7\nPMID- 1\nTI  - Velox\n\nPMC - PMC8\nPMID- 2\nTI  - Tea\nOAB - Non.\nOABL- fre\n")
    assert texts(found) == [("1", "Velox"), ("2", "Tea")]


def test_a_folder_gives_its_files_in_order_and_names_the_rest(tmp_path):
    inputs = {"a/z.TXT": "Tea", "b.jsonl": json.dumps({"text": "Tea"}), "c": "Tea", "d.out": "1|t|Tea"}
    gda = {"e/abstracts.txt": "1\nTea\n", "e/anns.txt": "", "e/labels.csv": "pmid,geneId,diseaseId,label"}
    others = {"f.pdf": "%PDF-1.7", "g.py": "print(1)", "h": "\0" * 9}
    for name, text in (others | gda | inputs | {".git/x.txt": "Tea", "a/.hidden.txt": "Tea"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    expected = [[str(tmp_path / name) for name in names] for names in ([*inputs, "e"], others)]
    assert list(files.expand([tmp_path])) == expected
    with pytest.warns(UserWarning, match="passed over 3 files"):
        assert [document.text for document in docgraph.read(tmp_path)] == ["Tea"] * 5


@pytest.mark.parametrize(("name", "message"), [("absent", "cannot be read"), (".", "holds no file")])
def test_paths_are_checked_before_any_is_read(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        files.expand(["-", tmp_path / name])
