import html
import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from docgraph.document import Prediction, Relation
from docgraph.formats.report import relations, render_article, sentences, write_report
from docgraph.formats.summary import Summary, facts
from docgraph.formats.text import build_document

TEXT = "Zol caused acute renal failure. Then Pax eased the rash. Zol was stopped."
MENTIONS = [
    (0, 3, "Chemical", "zol"),
    (11, 22, "Disease", "acute"),  # overlaps the next
    (17, 30, "Disease", "failure"),
    (17, 22, "Organ", "kidney"),  # inside both
    (37, 40, "Chemical", "pax"),
    (51, 55, "Disease", "rash"),
    (57, 60, "Chemical", "zol"),
]
GOLD = [Relation("zol", "failure", "cid"), Relation("zol", "rash", "CID"), Relation("zol", "absent", "CID")]
DOCUMENT = build_document("one", TEXT, MENTIONS, GOLD)
ENTITY = {entity.id: entity for entity in DOCUMENT.entities}
PREDICTIONS = [
    Prediction(ENTITY["zol"], ENTITY["failure"], "CID", 0.93, (0,), (0,)),
    Prediction(ENTITY["pax"], ENTITY["rash"], "CID", 0.61, (1,), (1,)),
]

MARKUP = "</li></script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> &amp; {{7}}"
MARKED = build_document(
    MARKUP, MARKUP + " rash", [(0, 20, MARKUP, MARKUP), (len(MARKUP) + 1, len(MARKUP) + 5, "D", "d")]
)


def page(*results, gold=False):
    file, summary, totals, articles = io.StringIO(), Summary(sqlite3.connect(":memory:")), Counter(), []
    for document, predictions in results:
        rows, found = relations(document, predictions, gold, False), facts(document, predictions, False, None)
        summary.add(found)
        totals.update([row.verdict for row in rows], documents=1, relations=len(predictions))
        articles.append(render_article(document, rows, found, False))
    write_report(articles, file, summary, totals, gold, False)
    return file.getvalue()


def test_overlapping_mentions_are_cut_into_pieces():
    first, *rest = sentences(DOCUMENT)
    assert [(piece.text, [entity.id for entity in piece.entities]) for piece in first] == [
        ("Zol", ["zol"]),
        (" caused ", []),
        ("acute ", ["acute"]),
        ("renal", ["acute", "failure", "kidney"]),
        (" failure", ["failure"]),
        (".", []),
    ]
    assert ["".join(piece.text for piece in pieces) for pieces in rest] == [
        "Then Pax eased the rash.",
        "Zol was stopped.",
    ]


def test_gold_marks_right_wrong_and_missed():
    rows = relations(DOCUMENT, PREDICTIONS, compare=True, undirected=False)
    assert [(row.tail, row.score, row.verdict) for row in rows] == [
        (ENTITY["failure"], 0.93, "right"),
        (ENTITY["rash"], 0.61, "wrong"),
        ("absent", None, "missed"),
        (ENTITY["rash"], None, "missed"),
    ]
    header = page((DOCUMENT, PREDICTIONS), (DOCUMENT, []), gold=True).partition("<header>")[2].partition("</header>")[0]
    assert re.findall(r">(\d[^<]*)<", header) == ["2 relations in 2 documents", "1 right", "1 wrong", "5 missed"]


@pytest.mark.parametrize(("undirected", "verdicts"), [(True, ["right"]), (False, ["wrong", "missed"])])
def test_direction_counts_only_where_relations_have_one(undirected, verdicts):
    document = replace(DOCUMENT, relations=(Relation("rash", "pax", "CID"),))
    assert [row.verdict for row in relations(document, PREDICTIONS[1:], True, undirected)] == verdicts


def test_the_inputs_relations_are_ignored_without_gold():
    assert page((DOCUMENT, PREDICTIONS)) == page((replace(DOCUMENT, relations=()), PREDICTIONS))


@pytest.mark.parametrize(
    ("id", "linked"), [("26094", "26094"), ("PMID:31452104", "31452104"), ("7", ""), ("012345", ""), ("note12345", "")]
)
def test_only_a_pmid_links_to_pubmed(id, linked):
    links = re.findall(r'href="([^#].*?)"', page((replace(DOCUMENT, id=id), PREDICTIONS[:1])))
    assert links == [f"https://pubmed.ncbi.nlm.nih.gov/{linked}/"] * 2 * bool(linked)


def test_a_document_with_no_text_has_its_place():
    assert "No relation found." in page((build_document("empty", "", []), []))


def test_markup_is_escaped_and_nothing_is_fetched():
    marked = replace(MARKED, relations=(Relation(MARKUP + "?", "d", MARKUP),))
    text = page((marked, [Prediction(*marked.entities, MARKUP, 0.5, (0,), (0,))]), gold=True)
    assert text.count("<script") == 1 and "<img" not in text
    assert not re.search(r"https?:|href=.[^#]|url\(|@import", text)


PROBE = """<script>
const shown = selector => [...document.querySelectorAll(selector)].filter(element => element.checkVisibility());
const texts = selector => shown(selector).map(element => element.textContent);
const table = () => shown("tbody tr").map(({cells}) => [0, 3, 4].map(n => cells[n].firstChild.textContent).join(" "));
const moved = action => new Promise(done => (addEventListener("hashchange", done, {once: true}), action()));
function enter(selector, value) {
  document.querySelector(selector).value = value;
  document.querySelector(selector).dispatchEvent(new Event("input", {bubbles: true}));
  return table();
}
addEventListener("load", () => setTimeout(async () => {
  const seen = {opens: [table(), texts("h2")], search: enter("#search", "EASED pax"), byId: enter("#search", "two")};
  enter("#search", "");
  seen.filtered = enter("#score", 0.7);
  enter("#score", 0);
  seen.sorted = [0, 0, 4].map(column => (shown("th button")[column].click(), table()));
  await moved(() => shown("tbody td")[0].click());
  const downwards = shown("h2").sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top);
  seen.row = [table(), downwards.map(heading => heading.textContent), texts("li"), texts(".lit")];
  await moved(() => shown("nav a")[1].click());
  seen.documents = texts("h2");
  seen.clicks = [0, 1, 1].map(n => (shown("aside button")[n].click(), [texts(".lit"), texts(".evidence")]));
  await moved(() => shown("nav a")[0].click());
  seen.back = [table().length, document.title];
  document.body.textContent = JSON.stringify(seen);
}));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_a_browser_searches_filters_sorts_and_follows_a_row_to_its_evidence(tmp_path):
    again = [replace(PREDICTIONS[1], score=0.99)]
    marked = [Prediction(*MARKED.entities, MARKUP, 0.5, (0,), (0,))]
    results = (DOCUMENT, PREDICTIONS), (replace(DOCUMENT, id="two"), again), (MARKED, marked)
    path = tmp_path / "report.html"
    path.write_text(page(*results).replace("</body>", PROBE + "</body>"), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --virtual-time-budget=10000 --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium does not start as root without it
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=180).stdout
    pax, zol, markup = "Pax 2 0.99", "Zol 1 0.93", f"{MARKUP[:20]} 1 0.50"
    first, second = "Zol caused acute renal failure.", "Then Pax eased the rash."
    assert json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1])) == {
        "opens": [[pax, zol, markup], []],
        "search": [pax],
        "byId": [pax],
        "filtered": ["Pax 1 0.99", zol],
        "sorted": [[markup, pax, zol], [zol, pax, markup], [pax, zol, markup]],
        "row": [[], ["two", "one"], [first, second] * 2, ["Pax", "rash"] * 2],
        "documents": ["one", "two", MARKUP],
        "clicks": [[["Zol", "renal", " failure", "Zol"], [first]], [["Pax", "rash"], [second]], [[], []]],
        "back": [3, "docgraph: relations"],
    }
