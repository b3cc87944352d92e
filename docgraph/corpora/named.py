"""The named corpora: where their files are, how they are split, and how they are scored."""

import gzip
import json
import os
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from docgraph.cache import cache_folder
from docgraph.document import Document
from docgraph.errors import InputError
from docgraph.formats import gda
from docgraph.formats.files import read_all
from docgraph.training.scores import Fact, Scorer

NAMES = ("sample", "cdr", "gda", "docred")
RETRIES = 2  # of a download, after one second and then two

SPLITS = {
    "sample": {"train": "train.pubtator", "dev": "dev.pubtator", "test": "test.pubtator"},
    "cdr": {
        "train": "CDR_TrainingSet.PubTator.txt",
        "dev": "CDR_DevelopmentSet.PubTator.txt",
        "test": "CDR_TestSet.PubTator.txt",
    },
    "gda": {"train": "training_data", "dev": "training_data", "test": "testing_data"},
    "docred": {
        "train": "train_annotated.json.gz",
        "dev": "dev.json.gz",
        "test": "test.json.gz",
        "distant": "train_distant.json.gz",
    },
}

# Each address names a revision, which pins the files that have no known checksum.
ADDRESSES = {
    "cdr": "https://huggingface.co/datasets/bigbio/bc5cdr/resolve/6ba1463320d003e8232dfa0c3ee9aaa2559998ec",
    "eog": "https://raw.githubusercontent.com/fenchri/edge-oriented-graph/"
    "629b84a630146e81ffe15cbf6f5e5cf4efd9fb34/data_processing",
    "gda": "https://bitbucket.org/alexwuhkucs/gda-extraction/raw/fd4a7409365e5ff35f9ac9a9fee6755bd34465cd",
    "docred": "https://huggingface.co/datasets/thunlp/docred/resolve/7985b4e0371e6c61a756feb41b7b27becf71c666/data",
}
SHA256 = {
    "CDR_Data.zip": "0a359a7f038d283a7b05b084fa73de014e7410e1f5d7034bf3fd01f016fc2444",
    "2017MeshTree.txt": "bf46f806a27e2c0b14fd014fb5e5b9d173fc1bbf8dfec7acdd692a9a58e81ab6",
    "train_gda_docs": "52e5236cad7dfa77bfde981ec50e78aafcdb122315fa3add7760d76ce5664e65",
    "train_annotated.json.gz": "0d01cd07cabd7f9077db6ea8628832cf60281b4228ec1ba54647f836a3b17d02",
    "dev.json.gz": "6ae4d7f5b0b9d2cbe74b9634ed43b35b7cb5b7c0dc3a16226dbe343139a4ae05",
    "rel_info.json.gz": "7ef27efff537ba89ae66f6f4e60e4908d4df3860a4c2819ea94fa5ed696bdc70",
    "train_distant.json.gz": "c420c0429310583cfc9459f7daa26b1f4c11ff5c7a1481aa64ab9db2b296b905",
}


def load(name: str, split: str) -> list[Document]:
    """One split of a named corpus, from $DOCGRAPH_DATA/<name>/ or else downloaded into the cache."""
    if name not in NAMES:
        raise InputError(f"no corpus is named {name!r}: choose from {', '.join(NAMES)}")
    if split not in SPLITS[name]:
        raise InputError(f"{name} has no {split!r} split: choose from {', '.join(SPLITS[name])}")
    file = SPLITS[name][split]
    if name == "sample":
        return read_all([Path(__file__).parents[1] / "data" / "sample" / file])
    if name == "cdr":
        return read_all([_find("cdr", file) or _unpack_cdr(file)])
    if name == "docred":
        return read_all([_fetch("docred", file)])
    if split == "test":
        return gda.read(_gda_folder(file))
    # GDA has no dev set. The papers train on the PMIDs that Christopoulou et al. 2019 list, and keep the rest as dev.
    path = _fetch("gda", "train_gda_docs", source="eog")
    listed, documents = set(path.read_text("utf-8-sig", "replace").split()), gda.read(_gda_folder(file))
    if not any(document.id in listed for document in documents):
        raise InputError(f"{path}: it lists no PMID of {file}; delete it to download it anew")
    return [document for document in documents if (document.id in listed) == (split == "train")]


def at_hand(name: str | None, split: str) -> bool:
    """Whether a split loads without a download."""
    return name == "sample" or (name in SPLITS and _find(name, SPLITS[name][split]) is not None)


def scorer(name: str | None, undirected: bool = False, own: Sequence[Document] | None = None) -> Scorer:
    """A named corpus's measure; plain micro F1 for any other.

    A user's `own` documents get it only where it applies to them, and its files are at hand: nothing is downloaded.
    """
    if name == "cdr" and (own is None or _find("cdr", "2017MeshTree.txt")):
        tree = _mesh_tree(_fetch("cdr", "2017MeshTree.txt", source="eog"))
        if own is None or any(e.id.removeprefix("MESH:") in tree for document in own for e in document.entities):
            return Scorer(undirected, mesh=tree)
    if name == "docred" and (own is None or (at_hand(name, "train") and _find(name, "rel_info.json.gz"))):
        names = _relation_names(_fetch("docred", "rel_info.json.gz"))
        return Scorer(undirected, known=_facts(load("docred", "train")), names=names)
    return Scorer(undirected)


def _mesh_tree(path: Path) -> dict[str, list[str]]:
    numbers = defaultdict(list)
    for number, descriptor in re.findall(
        r"^([A-Z][\d.]+)\t(\w+)", path.read_text("utf-8-sig", "replace"), re.MULTILINE
    ):
        numbers[descriptor].append(number)
    if not numbers:
        raise InputError(f"{path}: not a table of MeSH tree numbers and ids; delete it to download it anew")
    return dict(numbers)


def _relation_names(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()))
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path}: not a JSON table of relation names; delete it to download it anew") from error


def _facts(documents: list[Document]) -> set[Fact]:
    facts: set[Fact] = set()
    for document in documents:
        names = {entity.id: {mention.text for mention in entity.mentions} for entity in document.entities}
        for r in document.relations:
            facts.update((head, tail, r.type) for head in names.get(r.head, ()) for tail in names.get(r.tail, ()))
    return facts


def _find(corpus: str, file: str) -> Path | None:
    """The user's own copy, packed or not, or else an earlier download."""
    roots = [Path(root).expanduser() for root in (os.environ.get("DOCGRAPH_DATA"), cache_folder()) if root]
    paths = (root / corpus / name for root in roots for name in (file, file.removesuffix(".gz")))
    return next((path for path in paths if path.exists()), None)


def _fetch(corpus: str, file: str, source: str | None = None) -> Path:
    return _find(corpus, file) or _download(corpus, file, source)


def _download(corpus: str, file: str, source: str | None = None) -> Path:
    """pooch moves a file into place only when it is whole and checked, so runs can share the cache."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    url, path = f"{ADDRESSES[source or corpus]}/{file}", cache_folder() / corpus / file
    store = pooch.Pooch(path.parent, "", {path.name: SHA256.get(file)}, {path.name: url}, retry_if_failed=RETRIES)
    try:
        store.fetch(path.name, progressbar=True)
    except (OSError, ValueError) as error:  # requests raises kinds of OSError, and pooch ValueError for a checksum
        response = getattr(error, "response", None)
        if response is not None:
            cause = f"HTTP {response.status_code}"
        elif isinstance(error, OSError):
            cause = f"{error.strerror}: {path.parent}" if error.strerror else type(error).__name__
        else:
            cause = "its checksum is wrong"
        raise InputError(
            f"cannot download {url} ({cause}): get it another way, "
            f"save it as FOLDER/{corpus}/{file} and set DOCGRAPH_DATA=FOLDER"
        ) from error
    return path


def _unpack_cdr(file: str) -> Path:
    archive, folder = _fetch("cdr", "CDR_Data.zip"), cache_folder() / "cdr"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(archive) as members, tempfile.TemporaryDirectory(dir=folder) as scratch:
            return Path(members.extract(f"CDR_Data/CDR.Corpus.v010516/{file}", scratch)).replace(folder / file)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot unpack {archive} ({error}): save the file as FOLDER/cdr/{file} and set DOCGRAPH_DATA=FOLDER"
        ) from error


def _gda_folder(name: str) -> Path:
    """The three files are read from one folder: the user's, or else the cache's, completed if need be."""
    cached = cache_folder() / "gda" / name
    folder = _find("gda", name) or cached
    if folder == cached:
        for file in ("abstracts.txt", "anns.txt", "labels.csv"):
            _fetch("gda", f"{name}/{file}")
    return folder
