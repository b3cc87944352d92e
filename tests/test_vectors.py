import gzip
from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer

from docgraph.corpora import vectors
from docgraph.corpora.vectors import load_vectors
from docgraph.errors import InputError

# As float32, 0.5390625 holds a line-feed byte and 0.625 a space, which a binary reader must not take for separators.
ROWS = {"the": [0.5390625, 0.625, -1.0], "café": [2.0, 0.25, 0.0], "1999": [-3.0, 4.0, 0.125]}
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in ROWS.items()).encode()


def binary(end):
    return b"3 3\n" + b"".join(w.encode() + b" " + np.array(row, "<f4").tobytes() + end for w, row in ROWS.items())


def vector(loaded, word):
    tokenizer, table = loaded
    stored = Tokenizer.from_str(tokenizer.to_str())
    return table[stored.encode(word, add_special_tokens=False).ids].mean(axis=0).tolist()


def from_bytes(tmp_path, content, words=(), name="vectors.txt"):
    (tmp_path / name).write_bytes(content)
    return load_vectors(str(tmp_path / name), 200, Counter(words))


def test_random_vectors():
    np.random.seed(1)
    loaded = load_vectors("random", 500, Counter(["Pain", "pain", "ΟΔΟΣ", "a b"]))
    table = loaded[1]
    assert (table.shape, table.dtype) == ((4, 500), np.float32)
    assert -0.05 <= table.min() < -0.049 and 0.049 < table.max() <= 0.05
    assert vector(loaded, "PAIN") == vector(loaded, "pain") != vector(loaded, "unseen") == table[0].tolist()
    assert table[0].tolist() not in (vector(loaded, "ΟΔΟΣ"), vector(loaded, "a b"))
    np.random.seed(2)
    assert np.array_equal(table, load_vectors("random", 500, Counter(["a b", "ΟΔΟΣ", "pain"]))[1])


FILES = {
    "glove.txt": GLOVE,
    "word2vec.txt": b"3 3\n" + GLOVE,
    "windows.txt": b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b" \r\n\r\n"),
    "windows.vec": b"\xef\xbb\xbf3 3\r\n\r\n" + GLOVE.replace(b"\n", b" \r\n"),
    "tabs.txt": GLOVE.replace(b" ", b"\t").strip(),
    "repeated.txt": GLOVE + b"the 9 9 9\n",
    "word2vec.bin": binary(b"\n"),
    "gensim.bin": binary(b""),
    "packed.bin.gz": gzip.compress(binary(b"\n")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_vectors(tmp_path, name):
    loaded = from_bytes(tmp_path, FILES[name], name=name)
    assert (loaded[1].shape, loaded[1].dtype) == ((4, 3), np.float32)
    assert {word: vector(loaded, word.upper()) for word in ROWS} == ROWS
    assert vector(loaded, "unseen") == loaded[1][0].tolist() == pytest.approx(np.mean(list(ROWS.values()), axis=0))


def test_a_cased_file_with_spaces_in_its_words(tmp_path):
    loaded = from_bytes(tmp_path, GLOVE + b"The 1 2 3\n. . . 4 5 6\n")
    assert [vector(loaded, word) for word in ("the", "The", ". . .")] == [ROWS["the"], [1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("name", ["glove.txt", "word2vec.bin"])
def test_rare_words_are_kept_only_for_training(tmp_path, monkeypatch, name):
    monkeypatch.setattr(vectors, "COMMON", 1)
    tokenizer, table = from_bytes(tmp_path, FILES[name], ["Café"])
    assert [tokenizer.token_to_id(word) for word in ROWS] == [1, 2, None]
    assert table[2].tolist() == ROWS["café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "does not open with a word"),
        (b"0 3\n", "no vector"),
        (b"Some prose, not vectors\n", "line 1"),
        (GLOVE + b"short 1.0 2.0\n", "line 4 is not a word and 3 numbers"),
        (GLOVE + b"long 1.0 2.0 3.0 4.0\n", "line 4"),
        (GLOVE + b"odd 1 nan 3\n", "not finite"),
        (b"5 3\n" + GLOVE, "ends after 3 of its 5"),
        (binary(b"")[:-2], "ends after 2 of its 3"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"vectors\.txt: .*{message}"):
        from_bytes(tmp_path, content)


@pytest.mark.parametrize("source", ["glove.6B.100d.txt", "data/PubMed.bin", "./vectors", "a/b/c", ""])
def test_a_mistyped_file_name_is_not_sent_to_the_hub(source):
    with pytest.raises(InputError, match="no such file"):
        load_vectors(source, 8, Counter())


def save_model(folder, tokenizer):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    model = transformers.BertModel(config)
    model.save_pretrained(folder)
    tokenizer.backend_tokenizer.enable_truncation(1)
    tokenizer.backend_tokenizer.enable_padding(length=9)
    tokenizer.save_pretrained(folder)
    return model


@pytest.fixture
def bert(tmp_path):
    from transformers import BertTokenizer

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hyper", "##tension", *"abcdefghijklm"]
    return save_model(tmp_path, BertTokenizer(vocab={piece: row for row, piece in enumerate(pieces)}))


def test_a_model_gives_the_principal_components_of_its_table(tmp_path, bert):
    original = bert.get_input_embeddings().weight.detach().double().numpy()
    u, s, axes = np.linalg.svd(original - original.mean(axis=0), full_matrices=False)
    expected = (u * s * [np.sign(max(axis, key=abs)) for axis in axes])[:, :3]
    expected *= 0.4 / expected.std()
    loaded = load_vectors(str(tmp_path), 3, Counter())
    assert loaded[1].dtype == np.float32
    np.testing.assert_allclose(loaded[1], expected, atol=1e-4)
    np.testing.assert_allclose(vector(loaded, "Hypertension"), expected[[5, 6]].mean(axis=0), atol=1e-4)


def test_a_model_saved_without_safetensors(tmp_path, bert):
    import torch

    expected = load_vectors(str(tmp_path), 3, Counter())
    (tmp_path / "model.safetensors").unlink()
    torch.save(bert.state_dict(), tmp_path / "pytorch_model.bin")
    assert vector(load_vectors(str(tmp_path), 3, Counter()), "hypertension") == vector(expected, "hypertension")


def test_byte_level_pieces_start_a_word(tmp_path):
    from transformers import RobertaTokenizer

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", "Ġ", "Ġa"]
    save_model(tmp_path, RobertaTokenizer(vocab={piece: row for row, piece in enumerate(pieces)}, merges=[("Ġ", "a")]))
    loaded = load_vectors(str(tmp_path), 3, Counter())
    assert vector(loaded, "a") == loaded[1][7].tolist()


def test_an_unfit_model_is_refused(tmp_path, bert):
    with pytest.raises(InputError, match="8 wide and 9 are needed"):
        load_vectors(str(tmp_path), 9, Counter())
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"cannot load .*--vectors takes"):
        load_vectors(str(tmp_path), 3, Counter())
