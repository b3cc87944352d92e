"""Model folders as the hub really has them, for --encoder and --vectors."""

import json
from collections import Counter

import pytest
from factories import toy_command
from tokenizers import Tokenizer, models, pre_tokenizers

from docgraph.cli import main
from docgraph.corpora.vectors import load_vectors
from docgraph.errors import InputError
from docgraph.models import pretrained

transformers = pytest.importorskip("transformers")
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SHAPE = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 40}


def save(folder, pieces=None, kind="bert"):
    """With a pre-training head, and with no tokenizer file but vocab.txt."""
    transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(kind, **SHAPE)).save_pretrained(
        folder
    )
    if pieces:
        (folder / "vocab.txt").write_text("\n".join([*SPECIAL, *pieces]) + "\n", "utf-8")
    return str(folder)


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture(params=["encoder", "vectors"])
def pieces(request):
    def read(folder, text):
        loaded = pretrained.load(folder) if request.param == "encoder" else load_vectors(folder, 4, Counter())
        return loaded[0].encode(text, add_special_tokens=False).tokens

    return read


def test_without_settings_the_vocabulary_tells_the_case(tmp_path, pieces):
    assert pieces(save(tmp_path / "cased", ["Gout", "gout", "é"]), "Gout é") == ["Gout", "é"]
    assert pieces(save(tmp_path / "uncased", ["rash", "gout", "e"]), "Gout é") == ["gout", "e"]
    (tmp_path / "cased" / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert pieces(str(tmp_path / "cased"), "Gout") == ["gout"]


def test_a_config_without_a_model_type_is_berts_and_loads_quietly(tmp_path, pieces, capfd, caplog):
    save(tmp_path, ["rash", "gout"])
    edit_config(tmp_path, lambda config: config.pop("model_type"))
    capfd.readouterr()
    assert pieces(str(tmp_path), "gout") == ["gout"]
    assert tuple(capfd.readouterr()) == ("", "") and not caplog.records


def test_a_sentencepiece_model_alone_as_deberta_v3_has(tmp_path, pieces):
    import sentencepiece

    save(tmp_path, kind="deberta-v2")
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    options = {"vocab_size": 24, "hard_vocab_limit": False, "pad_id": 0, "unk_id": 3, "minloglevel": 2, **names}
    with open(tmp_path / "spm.model", "wb") as file:
        sentences = iter(["Gout and rash", "rash and Gout"] * 9)
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=file, **options)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    own = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model"))
    assert pieces(str(tmp_path), "rash Gout hand") == own.encode("rash Gout hand", out_type=str)


def test_a_words_vector_is_of_the_pieces_that_it_has_after_a_space(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0, "Ġ": 1, "Ġa": 2}, [("Ġ", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.ByteLevel(add_prefix_space=False)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(save(tmp_path))
    stored = Tokenizer.from_str(load_vectors(str(tmp_path), 4, Counter())[0].to_str())
    assert stored.encode("a").tokens == ["Ġa"]


def test_a_folder_that_would_train_on_noise_is_refused(tmp_path, pieces):
    with pytest.raises(InputError, match="has no tokenizer"):
        pieces(save(tmp_path), "gout")
    with pytest.raises(InputError, match="45 pieces but vectors for 40"):
        pieces(save(tmp_path, [f"w{n}" for n in range(40)]), "gout")
    save(tmp_path, ["rash", "gout"])
    edit_config(tmp_path, lambda config: config.update(num_hidden_layers=2))
    with pytest.raises(InputError, match=r"no weights for encoder\.layer\.1"):
        pieces(str(tmp_path), "gout")


@pytest.mark.parametrize("option", ["--encoder", "--vectors"])
def test_a_mostly_unknown_text_is_refused(tmp_path, capsys, option):
    folder = save(tmp_path / "model", ["猫", "犬", "so"])
    assert main([*toy_command(tmp_path), option, folder, "--out", str(tmp_path / "run")]) == 1
    assert "of the training text's words" in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
