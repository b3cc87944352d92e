import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from factories import toy_command

from docgraph.cli import main
from docgraph.corpora import parsers
from docgraph.corpora.parsers import Parser
from docgraph.document import Document
from docgraph.errors import InputError

# Word, part of speech, and head counted from 1: what both tiny parsers learn by heart.
TREEBANK = [
    [("Aspirin", "NOUN", 2), ("causes", "VERB", 0), ("ulcers", "NOUN", 2), (".", "PUNCT", 2)],
    [("The", "DET", 2), ("rash", "NOUN", 3), ("faded", "VERB", 0), (".", "PUNCT", 3)],
]
HEADS = (1, -1, 1, 1, 5, 6, -1, 6)


def document(*sentences):
    borders = [0]
    for sentence in sentences:
        borders.append(borders[-1] + len(sentence))
    return Document("d", tuple(token for sentence in sentences for token in sentence), tuple(borders), ())


KNOWN = document(*[[word for word, _, _ in sentence] for sentence in TREEBANK])
AWKWARD = document([" "], ["New York", "\xa0", "can't", "\n", "x.y", "_"], KNOWN.tokens * 5, ["."], ["\t", " "])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "docgraph" / "parses.sqlite"


@pytest.fixture(scope="module")
def spacy_folder(tmp_path_factory):
    spacy = pytest.importorskip("spacy")
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    nlp.add_pipe("parser", config={"min_action_freq": 1})
    examples = []
    for sentence in TREEBANK:
        heads = [head - 1 if head else i for i, (_, _, head) in enumerate(sentence)]
        labels = ["dep" if head else "ROOT" for _, _, head in sentence]
        doc = spacy.tokens.Doc(nlp.vocab, [word for word, _, _ in sentence])
        examples.append(spacy.training.Example.from_dict(doc, {"heads": heads, "deps": labels}))
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(30):
        nlp.update(examples, sgd=optimizer)
    # These would make one token of "The rash", if they were left to run.
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "SIGN", "pattern": "The rash"}])
    nlp.add_pipe("merge_entities")
    folder = tmp_path_factory.mktemp("spacy")
    nlp.to_disk(folder)
    return folder


@pytest.fixture(scope="module")
def stanza_package(tmp_path_factory):
    """A tagger, lemmatizer and parser from stanza's own training scripts, laid out as `stanza.download` leaves them."""
    folder = tmp_path_factory.mktemp("stanza")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STANZA_RESOURCES_DIR", str(folder))
        stanza = pytest.importorskip("stanza")
    assert str(folder) == stanza.resources.common.DEFAULT_MODEL_DIR, "stanza was imported before this fixture"
    from stanza.models import lemmatizer, parser, tagger

    conllu = folder / "train.conllu"
    conllu.write_text(
        "".join(
            "".join(
                f"{i}\t{word}\t{word.lower()}\t{tag}\t{tag}\tX=Y\t{head}\t{'dep' if head else 'root'}\t_\t_\n"
                for i, (word, tag, head) in enumerate(sentence, 1)
            )
            + "\n"
            for sentence in TREEBANK * 8
        )
    )
    small = "--no_pretrain --no_char --hidden_dim 16 --deep_biaff_hidden_dim 16 --num_layers 1 --word_emb_dim 16"
    small += (
        " --dropout 0 --word_dropout 0 --lr 0.02 --optim adam --max_steps 40 --eval_interval 40 --augment_nopunct 0"
    )
    resources = {"lang_name": "English", "packages": {}, "tokenize": {}}
    for name, script, options in [
        ("pos", tagger, small),
        ("lemma", lemmatizer, "--dict_only"),
        ("depparse", parser, small),
    ]:
        model = folder / "en" / name / "tiny.pt"
        files = {"train_file": conllu, "eval_file": conllu, "save_dir": model.parent, "save_name": model.name}
        script.main(
            [*(f"--{key}={value}" for key, value in files.items()), "--shorthand=en_tiny", "--cpu", *options.split()]
        )
        resources[name] = {"tiny": {"md5": hashlib.md5(model.read_bytes()).hexdigest()}}
    (folder / "en" / "tokenize").mkdir()
    (folder / "en" / "tokenize" / "tiny.pt").touch()  # never opened, as the text comes in tokens
    resources["tokenize"] = {"tiny": {"md5": hashlib.md5(b"").hexdigest()}}
    (folder / "resources.json").write_text(json.dumps({"en": resources, "url": folder.as_uri()}))
    return "tiny"


@pytest.fixture
def stanza_offline(stanza_package, monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("no network")

    monkeypatch.setattr("stanza.pipeline.core.download_resources_json", refuse)
    return stanza_package


@pytest.fixture(params=["spacy", "stanza"])
def spec(request):
    model = request.getfixturevalue({"spacy": "spacy_folder", "stanza": "stanza_offline"}[request.param])
    return f"{request.param}:{model}"


def start(spec, documents):
    """Parse in a process of its own, which prints the heads and the parser libraries that it imported."""
    code = (
        "import json, sys; from docgraph.corpora.parsers import Parser; from docgraph.document import Document\n"
        f"heads = [d.heads for d in Parser({spec!r})({documents!r})]\n"
        "print(json.dumps([heads, sorted({'spacy', 'stanza'} & set(sys.modules))]))"
    )
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=Path(__file__).parents[1])


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def test_heads_count_from_the_start_of_the_document(spec, cache):
    parsed = Parser(spec, cache=False)([KNOWN, document(), KNOWN])
    assert parsed == [replace(KNOWN, heads=HEADS), replace(document(), heads=()), replace(KNOWN, heads=HEADS)]
    assert not cache.parent.exists()


def test_one_tree_per_sentence_over_our_own_tokens(spec, monkeypatch):
    monkeypatch.setattr(parsers, "BATCH", 2)
    [parsed] = Parser(spec)([AWKWARD])
    assert replace(parsed, heads=None) == AWKWARD
    assert len(parsed.heads) == len(parsed.tokens)
    for first, end in pairwise(parsed.borders):
        assert parsed.heads[first:end].count(-1) == 1
        for token in range(first, end):
            path = []
            while token != -1:
                assert first <= token < end and token not in path
                path.append(token)
                token = parsed.heads[token]


def test_a_parser_that_has_run_pickles(spec):
    parser = Parser(spec, cache=False)
    assert parser([KNOWN]) == pickle.loads(pickle.dumps(parser))([KNOWN])


def test_stanza_keeps_to_the_given_device(stanza_offline, monkeypatch):
    monkeypatch.setattr("stanza.pipeline.core.default_device", lambda: "cuda:99")
    assert Parser(f"stanza:{stanza_offline}", device="cpu")([KNOWN])[0].heads == HEADS


def test_stanzas_stale_list_of_models_is_refreshed(stanza_package, monkeypatch):
    path = Path(sys.modules["stanza"].resources.common.DEFAULT_MODEL_DIR, "resources.json")
    fresh = path.read_text()
    path.write_text(json.dumps({"en": {"lang_name": "English", "packages": {}}}))
    monkeypatch.setattr("stanza.pipeline.core.download_resources_json", lambda *_, **__: path.write_text(fresh))
    assert Parser(f"stanza:{stanza_package}")([KNOWN])[0].heads == HEADS


def test_a_second_run_imports_no_parser(spec):
    Parser(spec)([KNOWN])
    swapped = document(KNOWN.tokens[4:], KNOWN.tokens[:4])
    assert finish(start(spec, [KNOWN, swapped])) == [[list(HEADS), [1, 2, -1, 2, 5, -1, 5, 5]], []]


def test_the_cache_outlives_a_model_but_not_a_change_to_it(spacy_folder, tmp_path):
    folder = shutil.copytree(spacy_folder, tmp_path / "model")
    spec = f"spacy:{folder}"
    parser = Parser(spec)
    parser([KNOWN])
    (folder / "parser" / "model").write_bytes(b"changed")
    assert parser([document(["Loaded", "once"])])[0].heads in [(-1, 0), (1, -1)]
    with pytest.raises(InputError, match="cannot load parser"):
        Parser(spec)([KNOWN])
    shutil.rmtree(folder)
    assert Parser(spec)([KNOWN])[0].heads == HEADS
    with pytest.raises(InputError, match="cannot load parser"):
        Parser(spec)([AWKWARD])


def test_two_runs_share_a_new_cache(spacy_folder):
    documents = [KNOWN, *(document(["Aspirin", "causes", str(n)]) for n in range(2 * parsers.BATCH))]
    first, second = map(finish, [start(f"spacy:{spacy_folder}", documents) for _ in range(2)])
    assert first[0] == second[0]
    assert finish(start(f"spacy:{spacy_folder}", documents)) == [first[0], []]


def test_a_damaged_cache_is_named(cache):
    cache.parent.mkdir(parents=True)
    cache.write_text("not a database, though long enough to have the header of one" * 9)
    with pytest.raises(InputError, match=r"parses\.sqlite: .*delete it"):
        Parser("spacy:any")([KNOWN])


def test_none_changes_nothing(cache):
    assert Parser("none")([KNOWN]) == [KNOWN]
    assert not cache.parent.exists()


@pytest.mark.parametrize("bad", ["", "corenlp", "spacy", "spacy:", "stanza:", "none:x"])
def test_a_bad_spec_is_refused_at_once(bad):
    with pytest.raises(InputError, match="is not a parser"):
        Parser(bad)


def test_a_missing_model_names_the_other_choices(spec):
    with pytest.raises(InputError, match=r"^cannot load parser .*_absent .*spacy:NAME_OR_FOLDER or none$"):
        Parser(f"{spec}_absent")([KNOWN])


def test_a_pipeline_without_a_parser_is_refused():
    pytest.importorskip("spacy")
    with pytest.raises(InputError, match="no dependency parser"):
        Parser("spacy:blank:en")([KNOWN])


def test_a_checkpoint_follows_its_parser_to_a_new_folder(spacy_folder, tmp_path, monkeypatch, capsys, cache):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(spacy_folder, "old")
    assert main([*toy_command(tmp_path), "--parser", "spacy:old", "--out", "run"]) == 0
    cache.unlink()
    predict = ["predict", "run", "dev.json", "--threshold", "0"]
    capsys.readouterr()
    assert main(predict) == 0
    before = capsys.readouterr().out
    Path("old").rename("new")
    assert [main(predict), main([*predict, "--parser", "none"]), main([*predict, "--parser", "spacy:new"])] == [1, 1, 0]
    assert capsys.readouterr().out == before != ""
    assert not cache.exists()
