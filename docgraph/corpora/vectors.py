"""Word vectors as a tokenizer and a table: a word's vector is the mean of the rows of its pieces."""

import gzip
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, normalizers

from docgraph.errors import InputError
from docgraph.models import pretrained

COMMON = 200_000  # a file's first, most frequent, words are kept beside the training words, for text yet unseen
DEVIATION = 0.4  # about GloVe's
UNKNOWN = "<unknown word>"
CHOICES = "a GloVe or word2vec file, a hub name, a model folder or 'random'"
HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".zip")

lower = normalizers.Lowercase().normalize_str  # the tokenizer's own rule, which is not quite str.lower


def load_vectors(source: str, width: int, words: Counter[str]) -> tuple[Tokenizer, np.ndarray]:
    """A tokenizer and its float32 table [rows, width], for the training `words`. A file keeps its own width."""
    path = Path(source).expanduser()
    if source == "random":
        vocabulary = sorted(set(map(lower, words)) - {UNKNOWN})
        table = np.random.default_rng(0).uniform(-0.05, 0.05, (1 + len(vocabulary), width))
        return _word_tokenizer(vocabulary, cased=False), table.astype(np.float32)
    if path.is_file():
        return _from_file(path, words)
    if source and path.is_dir():
        return _from_model(str(path), width)
    if not HUB_NAME.fullmatch(source) or path.suffix.lower() in FILE_SUFFIXES:
        raise InputError(f"{source}: no such file; --vectors takes {CHOICES}")
    return _from_model(source, width)


def _word_tokenizer(vocabulary: Iterable[str], cased: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate([UNKNOWN, *vocabulary])}, UNKNOWN))
    if not cased:
        tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer


def _from_file(path: Path, words: Counter[str]) -> tuple[Tokenizer, np.ndarray]:
    wanted = {form.encode() for word in words for form in (word, lower(word))}
    vectors: dict[str, np.ndarray] = {}
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for word, vector in _records(file, wanted):
                if not np.isfinite(vector).all():
                    raise ValueError(f"the vector of {word[:40]!r} is not finite")
                vectors.setdefault(word.decode(errors="replace"), vector)  # word2vec cuts long words mid-character
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path}: {error}; --vectors needs a whole GloVe or word2vec file") from error
    vectors.pop(UNKNOWN, None)
    cased = sum(word != word.lower() for word in vectors) > len(vectors) / 100  # a lone <UNK> does not make it so
    table = np.stack([np.zeros_like(vector), *vectors.values()])
    table[0] = table[1:].mean(axis=0)
    return _word_tokenizer(vectors, cased), table


def _records(file: BufferedIOBase, wanted: set[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    """The first COMMON words of a file and the wanted ones, streamed. word2vec opens with "COUNT WIDTH"; GloVe not."""
    lines = ((n, text) for n, line in enumerate(file, 1) if (text := line.removeprefix(BOM_UTF8).strip()))
    first = next(lines, (1, b""))
    fields = first[1].split()
    if len(fields) < 2:
        raise ValueError("it does not open with a word and its numbers")
    if len(fields) > 2 or not all(map(bytes.isdigit, fields)):
        return _text_records(chain([first], lines), None, len(fields) - 1, wanted)
    count, width = map(int, fields)
    if not count or not width:
        raise ValueError("it holds no vector")
    start = file.tell()
    first = next(lines, (2, b""))
    if re.fullmatch(rb"\S+(\s+[-+.\w]+){2,}" if width > 1 else rb"\S+\s+[-+.\deE]+", first[1]):
        return _text_records(chain([first], lines), count, width, wanted)
    file.seek(start)
    return _binary_records(file, count, width, wanted)


def _text_records(
    lines: Iterable[tuple[int, bytes]], count: int | None, width: int, wanted: set[bytes]
) -> Iterator[tuple[bytes, np.ndarray]]:
    seen = 0
    for seen, (number, line) in enumerate(lines, 1):
        if seen <= COMMON or line.split(maxsplit=1)[0] in wanted:
            word, *values = line.rsplit(maxsplit=width)  # from the right: GloVe 840B has words with spaces in them
            try:
                vector = np.array(values, dtype=np.float32)
            except ValueError:
                vector = np.empty(0, np.float32)
            if len(vector) != width or re.search(rb"\s-?\d+\.\d+$", word):
                raise ValueError(f"line {number} is not a word and {width} numbers")
            yield word, vector
    if count is not None and seen < count:
        raise ValueError(f"it ends after {seen} of its {count} words")


def _binary_records(
    file: BufferedIOBase, count: int, width: int, wanted: set[bytes]
) -> Iterator[tuple[bytes, np.ndarray]]:
    for seen in range(count):
        word = bytearray()
        while (byte := file.read(1)) not in (b" ", b""):
            word += byte
        key, values = bytes(word.lstrip(b"\n")), file.read(4 * width)
        if len(values) < 4 * width:
            raise ValueError(f"it ends after {seen} of its {count} words")
        if seen < COMMON or key in wanted:
            yield key, np.frombuffer(values, "<f4")


def _from_model(source: str, width: int) -> tuple[Tokenizer, np.ndarray]:
    tokenizer, table = _read_table(source) or _load_model(source)
    if width > table.shape[1]:
        raise InputError(f"{source}: its vectors are {table.shape[1]} wide and {width} are needed; use a wider model")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    pieces = [tokenizer.encode(text, add_special_tokens=False).ids for text in ("a", "a a")]
    if pieces[1] != 2 * pieces[0]:  # RoBERTa and ModernBERT take a word with no space before it for the middle of one
        tokenizer.normalizer = normalizers.Sequence([*filter(None, [tokenizer.normalizer]), normalizers.Prepend(" ")])

    table = table - table.mean(axis=0)
    axes = np.linalg.eigh((table.T @ table).astype(np.float64)).eigenvectors[:, ::-1][:, :width]  # [hidden, width]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(width)])  # LAPACK leaves the signs open
    table = table @ axes.astype(np.float32)
    return tokenizer, table * np.float32(DEVIATION / table.std())


def _read_table(source: str) -> tuple[Tokenizer, np.ndarray] | None:
    """The one tensor needed, from a model already on disk. That saves importing transformers and building the model."""
    from huggingface_hub import try_to_load_from_cache
    from safetensors import safe_open

    pieces, weights = (
        Path(source, name) if Path(source).is_dir() else try_to_load_from_cache(source, name)
        for name in ("tokenizer.json", "model.safetensors")
    )
    if not all(isinstance(path, str | Path) and Path(path).is_file() for path in (pieces, weights)):
        return None
    with suppress(Exception), safe_open(str(weights), "pt") as tensors:  # transformers will say what is wrong
        names = tensors.keys()
        [name] = [name for name in names if name.endswith("word_embeddings.weight")]
        tokenizer, table = Tokenizer.from_file(str(pieces)), tensors.get_tensor(name).float().numpy()
        if len(table) / 2 < tokenizer.get_vocab_size() <= len(table):
            return tokenizer, table
    return None


def _load_model(source: str) -> tuple[Tokenizer, np.ndarray]:
    try:
        tokenizer, transformer = pretrained.load(source)
    except InputError as error:
        raise InputError(f"{error}; --vectors takes {CHOICES}") from error
    return tokenizer, transformer.get_input_embeddings().weight.detach().numpy()
