"""Save a small, untrained BERT that spells words letter by letter, so that gpu_check.sh needs no network."""

import string
import sys

import transformers

SIGNS = string.ascii_lowercase + string.digits + string.punctuation
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *SIGNS, *(f"##{sign}" for sign in SIGNS)]

if __name__ == "__main__":
    shape = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    config = transformers.AutoConfig.for_model("bert", vocab_size=len(PIECES), max_position_embeddings=128, **shape)
    transformers.AutoModel.from_config(config).save_pretrained(sys.argv[1])
    transformers.BertTokenizer(vocab={piece: row for row, piece in enumerate(PIECES)}).save_pretrained(sys.argv[1])
