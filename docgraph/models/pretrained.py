"""Pretrained transformers and their tokenizers, from the hub or a folder, refused where they would spoil a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tokenizers import Tokenizer

from docgraph.errors import InputError


def load(name: str, layers: int = 0) -> tuple[Tokenizer, Any]:
    """The tokenizer, which neither pads nor truncates, and the transformer in float32: whole, or its first `layers`."""
    from transformers import AutoModel

    try:
        with _quiet():
            config = _config(name)
            if layers > config.num_hidden_layers:
                raise InputError(f"{name} has fewer than {layers} layers: lower lstm_on_layer")
            if layers:
                config.num_hidden_layers = layers
                if kinds := getattr(config, "layer_types", None):  # ModernBERT's local and global attention
                    config.layer_types = kinds[:layers]
            tokenizer = _tokenizer(name, config)
            transformer, report = AutoModel.from_pretrained(
                name, config=config, dtype=torch.float32, output_loading_info=True
            )
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors, tokenizers and transformers share no narrower error
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise InputError(f"cannot load {name} ({cause}): give a BERT-like model's hub name or folder") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"{name} has no weights for {missing[0]}: give the config.json that came with its weights")
    if (pieces := tokenizer.get_vocab_size(False)) > (rows := len(transformer.get_input_embeddings().weight)):
        raise InputError(f"{name} has {pieces} pieces but vectors for {rows}: give it the tokenizer of its own model")
    return tokenizer, transformer


def untrained(config: dict[str, Any]) -> Any:
    """A transformer of a given shape, to load weights into. It needs no network."""
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.float32)


@contextmanager
def _quiet() -> Iterator[None]:
    """Or transformers lists the pre-training head's weights, which we do not need. A download keeps its bar."""
    from huggingface_hub.utils import enable_progress_bars
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if bars:
        logging.disable_progress_bar()
        enable_progress_bars()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _config(name: str) -> Any:
    from transformers import AutoConfig, PreTrainedConfig

    settings, _ = PreTrainedConfig.get_config_dict(name)
    if "model_type" not in settings and "type_vocab_size" in settings:  # as the first BERTs were saved, and BioBERT
        return AutoConfig.for_model("bert", **settings)
    config = AutoConfig.from_pretrained(name)
    if config.is_encoder_decoder:
        raise InputError(f"{name} has a decoder: give a BERT-like model, which is an encoder alone")
    return config


def _tokenizer(name: str, config: Any) -> Tokenizer:
    from transformers import AutoTokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    loaded = AutoTokenizer.from_pretrained(name, config=config)
    pieces = loaded.get_vocab().keys() - loaded.get_added_vocab().keys() - {*loaded.all_special_tokens}
    if len(pieces) < 2:  # transformers makes up a tokenizer of special pieces alone
        raise InputError(f"{name} has no tokenizer: copy the model's tokenizer.json or vocab.txt into the folder")
    cased = sum(piece != piece.lower() for piece in pieces) > len(pieces) / 100
    if cased and getattr(loaded, "do_lower_case", False) and "do_lower_case" not in get_tokenizer_config(name):
        loaded = AutoTokenizer.from_pretrained(name, config=config, do_lower_case=False)  # BERT's default is to lower
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
