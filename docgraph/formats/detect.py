"""Tell a file's format from its first bytes. Plain text is what is left once nothing suggests another."""

import re
from pathlib import PurePath

from docgraph.errors import InputError
from docgraph.formats import tables

TABLES = {".csv", ".tsv"}
STRUCTURED = {".bioc", ".biocjson", ".biocxml", ".json", ".jsonl", ".medline", ".nbib", ".ndjson", ".pubtator", ".xml"}
TEXTS = {".txt", ".text"}

AS_TEXT = "save its text as a .txt file"
FOREIGN = {  # how a file starts, and what to say of it
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|(?:[^\0]\0){4}|(?:\0[^\0]){4}": "it is in UTF-16 or UTF-32; save it in UTF-8",
    rb"\s*%PDF-": f"a PDF file; {AS_TEXT}",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0|\{\\rtf": "an office or zip file; save it as CSV or plain text, or unpack it",
    rb"BZh[1-9]1AY|\x1f\x8b|(?:[^\0]*+\0){4}": "a binary file or an archive; give text, plain or gzip",
    rb"(?is)\s*(?:<\?xml[^>]*>\s*)?(?:<!--.{0,2000}?-->\s*)?<(?:!doctype html|html|head|body|div|p|h1)\b": (
        f"an HTML page; {AS_TEXT}, or if it stands for a download, fetch that again"
    ),
}
JSON_KEY = r'"(?:id|text|title|abstract|mentions|start|passages|infons|offset|sents|vertexSet|sent_id)"\s*:'
JSON_LINE = re.compile(r'^\ufeff?\{ *"[^"\n]*" *:', re.MULTILINE)
JSON_ARRAY = re.compile(r'\[\s*(?:[{\]]|\[\s*[{\["\d]|null\b|"(?:[^"\\]|\\.)*+"\s*(?:,\s*"|\]\s*$)|[\d\s,.]*+\]?\s*$)')
JSON_OBJECT = re.compile(r"""\{\s*(?:["'}]|\w+\s*:|$)""")
SPREAD_OBJECT = re.compile(r'\{(?:.*[^}\s])?\s*\n\s*"')
COLLECTION = re.compile(r'"(documents|PubTator3)"\s*:\s*\[\s*[{\]]')
DOCUMENT_KEY = re.compile(r'"(?:mentions|passages|vertexSet|text)"')
PUBTATOR_ID = r"(?:[^|\t\n]{0,200}[^|\s(<>=]|\d+ +)"  # but not the statistic of "where |t| > 2"
PUBTATOR_START = re.compile(
    rf"(?:#.*\s+)*+(?:{PUBTATOR_ID}\|[tT]\||\d+\|(?i:title|abstract)\||([^|\s]+)\|[A-Za-z][\w ]*\|.*\s+\1[|\t])"
)
PUBTATOR_LINE = re.compile(rf"^{PUBTATOR_ID}\|[taTA]\|", re.MULTILINE)
MEDLINE = re.compile(r"^PMID- *\d", re.MULTILINE)
NO_COLUMN = "a table with no column named title, abstract or text; name the one that holds the text"
NOT_PROSE = {  # what gives a damaged or unsupported file away, anywhere in its head
    JSON_KEY: "damaged JSON; write one whole object on each line, or export it again",
    # A mention, unlike a row of a table in an article, opens the file, has a long id, or has that of the line above.
    r"(?:\A\S++(?=\t)|^(?=\S{0,30}\d{5})\S++|^([^\s|]++).*\n\1)(?:[\t ]+\d+){2}[\t ]+\S{0,30}[A-Za-z]|^\|[ta]\|\w": (
        "damaged PubTator; start each document with 'ID|t|title'"
    ),
    r"</(?:passage|annotation|infon|document|PubmedArticle|AbstractText)>": "damaged XML; export it again",
    r"(?i)</(?:html|body|div)>": f"an HTML page; {AS_TEXT}",
    r"^T\d+\t\S+ \d+ \d+": "brat's annotations; convert them, with their text, to BioC or JSON Lines",
    r"^(?:TY|ER|TI|AB)  - |^@\w+\{.*,$|\A%0 |\AFN .*\nVR ": (
        "records in RIS, BibTeX, EndNote's or Web of Science's format, or damaged MEDLINE; export them as CSV"
    ),
    r"(?s)\A\d+\. (?>.*?^PMID: \d).*\n\n\d+\. |\A1: (?>.*?PMID:\s\d).*\n\n2: |\A(?:\d{1,8}\s+){2,}+\d*\Z": (
        f"a list of citations or PMIDs, as PubMed saves it for reading; {tables.FROM_PUBMED}"
    ),
    r"\A(?:[^\t\n]+\t){2}.*\n(?:[^\t\n]*\t){2}|\A\"?\w+\"?(?:[,;]\"?[A-Za-z][\w ]*\"?){2,}\n": NO_COLUMN,
    r"\A\d{5,}\t.*\n\d{5,}\t": NO_COLUMN,
    r"\0|[\x01-\x08\x0e-\x19]{4}": "a binary file; give text, plain or gzip",  # text from a PDF holds a few of these
}


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def detect(start: bytes, name: str) -> str:
    """One of xml, json, json lines, pubtator, medline, table and text. Raises an InputError for anything else."""
    for opening, message in FOREIGN.items():
        if re.match(opening, start):
            raise InputError(f"{name}: {message}")
    suffix, head = suffix_of(name), decoded(start).lstrip()
    if not head:
        return "pubtator"  # which passes over blank lines, however many
    if re.match("<[A-Za-z?!]", head) and not tables.MARKUP.match(head):
        return "xml"
    if JSON_ARRAY.match(head) or SPREAD_OBJECT.match(head) or (head.startswith("{") and wrapper_of(head)):
        return "json"
    if JSON_OBJECT.match(head):
        return "json lines"
    if PUBTATOR_START.match(head):
        return "pubtator"
    if MEDLINE.search(head, 0, 2000):
        return "medline"
    if tables.find_header(head, suffix in TABLES):
        return "table"
    if JSON_LINE.search(head):  # after a bad first line
        return "json lines"
    if PUBTATOR_LINE.search(head):
        return "pubtator"
    if suffix in TABLES:
        raise InputError(f"{name}: {NO_COLUMN}")
    for pattern, message in NOT_PROSE.items():
        if re.search(pattern, head, re.MULTILINE):
            raise InputError(f"{name}: {message}")
    if suffix in STRUCTURED:
        raise InputError(f"{name}: not in the format that its name says; export it again, or name plain text .txt")
    return "text"


def decoded(start: bytes) -> str:
    return re.sub("\r\n?", "\n", start.decode(errors="replace"))


def wrapper_of(head: str) -> str | None:
    """The key under which JSON objects list their documents, if they are no documents themselves."""
    collection = COLLECTION.search(DOCUMENT_KEY.split(head, 1)[0])  # a wrapper opens before its first document
    return collection[1] if collection else None
