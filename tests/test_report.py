import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from docgraph.document import Prediction, Relation
from docgraph.formats.report import relations, sentences, write_report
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
    Prediction(ENTITY["pax"], ENTITY["rash"], "CID", 0.61, (1,)),
    Prediction(ENTITY["zol"], ENTITY["failure"], "CID", 0.93, (0,)),
]

MARKUP = "</li></script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> &amp; {{7}}"
MARKED = build_document(
    MARKUP, MARKUP + " rash", [(0, 20, MARKUP, MARKUP), (len(MARKUP) + 1, len(MARKUP) + 5, "D", "d")]
)


def page(*results, **options):
    file = io.StringIO()
    write_report(results, file, **options)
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
    header = page((DOCUMENT, PREDICTIONS), (DOCUMENT, []), gold=True).partition("<header>")[2]
    assert re.findall(r">(\d[^<]*)<", header) == ["2 relations in 2 documents", "1 right", "1 wrong", "5 missed"]


@pytest.mark.parametrize(("undirected", "verdicts"), [(True, ["right"]), (False, ["wrong", "missed"])])
def test_direction_counts_only_where_relations_have_one(undirected, verdicts):
    document = replace(DOCUMENT, relations=(Relation("rash", "pax", "CID"),))
    assert [row.verdict for row in relations(document, PREDICTIONS[:1], True, undirected)] == verdicts


def test_the_inputs_relations_are_ignored_without_gold():
    assert page((DOCUMENT, PREDICTIONS)) == page((replace(DOCUMENT, relations=()), PREDICTIONS))


def test_an_unlabelled_document_is_not_judged():
    text = page((replace(DOCUMENT, relations=(), labelled=False), PREDICTIONS), gold=True)
    assert ">wrong<" not in text and ">0 wrong<" in text


def test_a_document_with_no_text_has_its_place():
    assert "No relation found." in page((build_document("empty", "", []), []))


def test_markup_is_escaped_and_nothing_is_fetched():
    marked = replace(MARKED, relations=(Relation(MARKUP + "?", "d", MARKUP),))
    text = page((marked, [Prediction(*marked.entities, MARKUP, 0.5)]), gold=True)
    assert text.count("<script") == 1 and "<img" not in text
    assert not re.search(r"https?:|href=|url\(|@import", text)


PROBE = """<script>
const texts = selector => [...document.querySelectorAll(selector)].map(element => element.textContent);
const state = () => ({lit: texts(".lit"), shared: texts(".shared"), pressed: texts("[aria-pressed=true]").length});
const [best, second] = document.querySelectorAll("button");
addEventListener("load", () => {
  const clicks = [best, second, second].map(button => (button.querySelector("mark").click(), state()));
  const top = selector => document.querySelector(selector).getBoundingClientRect().top;
  const seen = {clicks, title: document.title, ids: texts("h2"), totalsFirst: top("header") < top("article")};
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_choosing_a_relation_lights_its_mentions_in_a_browser(tmp_path):
    path = tmp_path / "report.html"
    path.write_text(page((DOCUMENT, PREDICTIONS), (MARKED, [])).replace("</body>", PROBE + "</body>"), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium does not start as root without it
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=180).stdout
    assert json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1])) == {
        "clicks": [
            {"lit": ["Zol", "renal", " failure", "Zol"], "shared": ["Zol caused acute renal failure."], "pressed": 1},
            {"lit": ["Pax", "rash"], "shared": ["Then Pax eased the rash."], "pressed": 1},
            {"lit": [], "shared": [], "pressed": 0},
        ],
        "title": "docgraph: relations",
        "ids": ["one", MARKUP],
        "totalsFirst": True,
    }
