import gzip
import hashlib
import json
import os
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

from docgraph.corpora import named as corpora
from docgraph.document import Prediction
from docgraph.errors import InputError
from docgraph.training.scores import Scorer

DATA = os.environ.get("DOCGRAPH_DATA", "")

PUBTATOR = (
    "7|t|Zorol causes itch.\n7|a|It passed.\n7\t0\t5\tZorol\tChemical\tD1\n7\t13\t17\titch\tDisease\tD2\n"
    "7\tCID\tD1\tD2\n"
)
DOCRED = {
    "title": "Ann",
    "sents": [["Ann", "left", "Oslo", "."], ["She", "sailed", "."]],
    "vertexSet": [
        [{"name": "Oslo", "sent_id": 0, "pos": [2, 3], "type": "LOC"}],
        [{"name": name, "sent_id": i, "pos": [0, 1], "type": "PER"} for i, name in enumerate(["Ann", "She"])],
    ],
    "labels": [{"h": 1, "t": 0, "r": "P551", "evidence": [0]}],
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def write_gda(folder, ids):
    write(folder / "abstracts.txt", "".join(f"{i}\nZOR1 in itch.\nIt passed.\n\n" for i in ids))
    write(folder / "anns.txt", "".join(f"{i}\t0\t4\tZOR1\tGene\t5\n{i}\t8\t12\titch\tDisease\tD2\n\n" for i in ids))
    write(folder / "labels.csv", "pmid,geneId,diseaseId,label\n" + "".join(f"{i},5,D2,1\n" for i in ids))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Empty data and cache folders, and no real address."""
    monkeypatch.setenv("DOCGRAPH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(corpora, "ADDRESSES", {})
    monkeypatch.setattr(corpora, "RETRIES", 0)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that a local HTTP server offers at every corpus's address."""
    pytest.importorskip("pooch")
    folder = tmp_path / "site"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(corpora, "ADDRESSES", dict.fromkeys(["cdr", "eog", "gda", "docred"], address))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def pin(monkeypatch, path):
    monkeypatch.setitem(corpora.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())


def use_real(monkeypatch, *files):
    if not DATA or not all(Path(DATA, file).exists() for file in files):
        pytest.skip(f"$DOCGRAPH_DATA lacks {' or '.join(files)}")
    monkeypatch.setenv("DOCGRAPH_DATA", DATA)


def test_the_sample_needs_no_data_folder():
    ids = [document.id for split in ("train", "dev", "test") for document in corpora.load("sample", split)]
    assert len(set(ids)) == len(ids) >= 80
    assert corpora.scorer("sample") == corpora.scorer(None) == Scorer()
    assert corpora.scorer("gda", undirected=True) == Scorer(undirected=True)


def test_unknown_names_and_splits():
    with pytest.raises(InputError, match="choose from sample, cdr, gda, docred"):
        corpora.load("tacred", "train")
    with pytest.raises(InputError, match="cdr has no 'distant' split"):
        corpora.load("cdr", "distant")


def test_cdr_is_downloaded_once_and_a_local_copy_comes_first(site, tmp_path, monkeypatch):
    with zipfile.ZipFile(site / "CDR_Data.zip", "w") as archive:
        for name in ("Training", "Test"):
            archive.writestr(f"CDR_Data/CDR.Corpus.v010516/CDR_{name}Set.PubTator.txt", PUBTATOR)
    pin(monkeypatch, site / "CDR_Data.zip")
    [document] = corpora.load("cdr", "train")
    assert [(r.head, r.tail) for r in document.relations] == [("D1", "D2")]
    (site / "CDR_Data.zip").unlink()
    assert corpora.load("cdr", "test") == [document]
    with pytest.raises(InputError, match=r"cannot unpack .*FOLDER/cdr/CDR_DevelopmentSet"):
        corpora.load("cdr", "dev")
    write(tmp_path / "data/cdr/CDR_TestSet.PubTator.txt", PUBTATOR.replace("7|", "8|").replace("\n7\t", "\n8\t"))
    assert corpora.load("cdr", "test")[0].id == "8"


@pytest.mark.parametrize(("served", "cause"), [(False, "HTTP 404"), (True, "checksum is wrong")])
def test_a_failed_download_says_where_to_put_the_file(site, tmp_path, served, cause):
    if served:
        write(site / "CDR_Data.zip", "a login page")
    with pytest.raises(InputError, match=rf"^[^\n]*{cause}.*FOLDER/cdr/CDR_Data\.zip and set DOCGRAPH_DATA=FOLDER$"):
        corpora.load("cdr", "train")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_mesh_tree(site, monkeypatch):
    table = "\ufeffTree Number\tDesc Ui\tTerm\r\nC01\tD1\tSkin Trouble\r\n\r\nC01.1\tD2\tItch\r\nC07\tD2\tItch\r\n"
    pin(monkeypatch, write(site / "2017MeshTree.txt", table))
    assert corpora.scorer("cdr").mesh == {"D1": ["C01"], "D2": ["C01.1", "C07"]}


@pytest.mark.parametrize("content", ["", "Tree Number\tDesc Ui\tTerm\n", "<html>\nNot found\n"])
def test_a_damaged_mesh_tree_is_refused(tmp_path, content):
    write(tmp_path / "data/cdr/2017MeshTree.txt", content)
    with pytest.raises(InputError, match=r"2017MeshTree\.txt: not a table"):
        corpora.scorer("cdr")


def test_docred_downloaded_or_unpacked(site, tmp_path, monkeypatch):
    pytest.importorskip("ijson")
    pin(monkeypatch, write(site / "train_annotated.json.gz", json.dumps([DOCRED])))
    pin(monkeypatch, write(site / "rel_info.json.gz", json.dumps({"P551": "residence"})))
    scorer = corpora.scorer("docred")
    assert scorer.known == {("Ann", "Oslo", "P551"), ("She", "Oslo", "P551")}
    assert scorer.names == {"P551": "residence"}
    write(tmp_path / "data/docred/train_distant.json", json.dumps([DOCRED]))
    assert corpora.load("docred", "distant") == corpora.load("docred", "train")


def test_an_interrupted_gda_download_is_completed(site):
    write_gda(site / "testing_data", [1, 2])
    (site / "testing_data/labels.csv").unlink()
    with pytest.raises(InputError, match=r"FOLDER/gda/testing_data/labels\.csv"):
        corpora.load("gda", "test")
    write_gda(site / "testing_data", [1, 2])
    assert [len(document.relations) for document in corpora.load("gda", "test")] == [1, 1]


def test_a_download_is_tried_again(site, monkeypatch):
    monkeypatch.setattr(corpora, "RETRIES", 2)
    table, pauses = "C01\tD1\tItch\n", []
    pin(monkeypatch, write(site / "2017MeshTree.txt", table))
    (site / "2017MeshTree.txt").unlink()

    def pause(seconds):  # the second answer is cut short, and the third is whole
        pauses.append(seconds)
        write(site / "2017MeshTree.txt", table[: 9 * len(pauses)])

    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=pause))
    assert (corpora.scorer("cdr").mesh, pauses) == ({"D1": ["C01"]}, [1, 2])


def test_gda_is_split_by_the_papers_list(site, tmp_path, monkeypatch):
    write_gda(tmp_path / "data/gda/training_data", range(1, 7))
    pin(monkeypatch, write(site / "train_gda_docs", "5\r\n1\r\n2\r\n6\r\n"))
    train, dev = ([document.id for document in corpora.load("gda", split)] for split in ("train", "dev"))
    assert (train, dev) == (["1", "2", "5", "6"], ["3", "4"])
    write(tmp_path / "data/gda/train_gda_docs", "<html>Not found")
    with pytest.raises(InputError, match="train_gda_docs: it lists no PMID"):
        corpora.load("gda", "dev")


@pytest.mark.parametrize(("split", "removed"), [("train", 192), ("dev", 174), ("test", 201)])
def test_the_hypernym_filter_removes_the_published_counts(monkeypatch, split, removed):
    use_real(monkeypatch, "cdr/2017MeshTree.txt", f"cdr/{corpora.SPLITS['cdr'][split]}")
    scorer = corpora.scorer("cdr")
    assert sum(len(scorer.ignored(document)) for document in corpora.load("cdr", split)) == removed


def test_every_cdr_pair_predicted_gives_the_published_pair_counts(monkeypatch):
    use_real(monkeypatch, "cdr/2017MeshTree.txt", "cdr/CDR_TestSet.PubTator.txt")
    documents = corpora.load("cdr", "test")
    predictions = [
        [
            Prediction(c, d, "CID", 1)
            for c in x.entities
            for d in x.entities
            if (c.type, d.type) == ("Chemical", "Disease")
        ]
        for x in documents
    ]
    scores = corpora.scorer("cdr").score(documents, predictions)
    assert scores["recall"] == 100
    assert scores["precision"] == pytest.approx(100 * 1066 / 5405)
    assert scores["filtered"]["precision"] == pytest.approx(100 * 1066 / (5405 - 201))
