import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import EMPTY, SCHEMA, SHORT, TANGLED, document, examples, logits, model, toy_command
from factories import trainer as training
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from docgraph.cli import main
from docgraph.errors import InputError
from docgraph.models.batch import Layout
from docgraph.training import checkpoint

transformers = pytest.importorskip("transformers")
WINDOW = 16


@pytest.fixture(scope="module", params=["bert", "roberta"])
def folder(request, tmp_path_factory):
    """A two-layer transformer with a window of 16 pieces, saved as the hub's are."""
    if request.param == "bert":
        special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
        letters = [prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz."]
        vocabulary = {piece: row for row, piece in enumerate([*special.values(), *letters, "mirex", "gout", "rash"])}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        wrapper, positions = transformers.BertTokenizerFast, WINDOW
    else:
        special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=280, special_tokens=[*special.values()], initial_alphabet=alphabet)
        tokenizer.train_from_iterator([" mirex gout rash"], trainer)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        wrapper, positions = transformers.RobertaTokenizerFast, WINDOW + 2
    path = tmp_path_factory.mktemp(request.param)
    wrapper(tokenizer_object=tokenizer, **special).save_pretrained(path)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(
        request.param, vocab_size=tokenizer.get_vocab_size() + 2, max_position_embeddings=positions, **shape, **quiet
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(path)
    return str(path)


def encode(made, documents):
    return made.members[0].encoder(made.batch(Layout(documents, SCHEMA)).words)


@torch.no_grad()
def test_a_short_document_is_read_as_the_hubs_own_tokenizer_and_model_read_it(folder):
    made, text = model("dhg", encoder=folder), "mirex Gave gout"
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(" " + text, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0]
    words = [states[[word == n for word in inputs.word_ids()]].mean(0) for n in range(3)]
    torch.testing.assert_close(encode(made, [document(text)]), made.members[0].encoder.project(torch.stack(words)))


@pytest.mark.parametrize("length", [WINDOW - 2, WINDOW - 1, 21, 22, 150])
@torch.no_grad()
def test_windows_cover_a_long_document_and_each_word_is_read_in_its_most_central_one(folder, length):
    made, rng = model("dhg", encoder=folder), np.random.default_rng(0)
    encoder, vocabulary, room = made.members[0].encoder, made.vocabulary, WINDOW - 2
    long = document(" ".join(rng.choice(["mirex", "gout", "rash"], length)))
    pieces = [piece for token in long.tokens for piece in vocabulary.pieces(token)]
    assert len(pieces) == length
    states = {}
    for start in [*range(0, length - room, room // 2), length - room]:
        window = torch.tensor([[*vocabulary.opening, *pieces[start : start + room], *vocabulary.closing]])
        states[start] = encoder.project(encoder.transformer(window).last_hidden_state[0, 1:-1])
    central = [min(states, key=lambda start: abs(start + (room - 1) / 2 - word)) for word in range(length)]
    expected = torch.stack([states[start][word - start] for word, start in enumerate(central)])
    torch.testing.assert_close(encode(made, [long]), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_a_token_without_pieces_keeps_its_place(folder):
    made, plain = model("dhg", encoder=folder), document("mirex a a gout a")
    blank = replace(plain, tokens=("mirex", "", "\xa0\u200b", "gout", " "))
    words = made.batch(Layout([blank], SCHEMA)).words
    read = words.word_mean(words.pieces.flatten()[:, None].float())[:, 0]  # each word's mean piece number
    assert read[[0, 3]].tolist() == [*made.vocabulary.pieces("mirex"), *made.vocabulary.pieces("gout")]
    assert encode(made, [blank]).isfinite().all(1).tolist() == [True] * 5


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
def test_scores_do_not_depend_on_the_batch_and_every_weight_gets_a_gradient(folder, name):
    made, tiny = model(name, encoder=folder), document("gout rash", [("a", "Drug", (0, 1)), ("b", "Drug", (1, 2))])
    together = logits(made, [tiny, EMPTY, TANGLED, SHORT])
    alone = torch.cat([logits(made, [one]) for one in (tiny, TANGLED, SHORT)])
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-4)
    together.sum().backward()
    assert [key for key, parameter in made.named_parameters() if parameter.grad is None] == []


def test_frozen_layers_stay_and_the_rest_move_at_their_own_rates_after_the_warm_up(folder):
    made = model("dhg", encoder=folder, frozen_layers=1, lr=0.1, encoder_lr=0.004, epochs=8, warmup=0.5)
    before = copy.deepcopy(made.state_dict())
    trainer = training(made)
    trainer.step(examples(trainer, [TANGLED]))

    def moved(part):  # Adam's first step moves a weight by its learning rate: here a quarter of the peak
        return max((value - before[key]).abs().max().item() for key, value in made.state_dict().items() if part in key)

    assert moved(".embeddings.") == moved(".layer.0.") == 0
    assert (moved(".layer.1."), moved(".project."), moved(".classifier.")) == pytest.approx((0.001, 0.025, 0.025), 1e-3)
    assert [layer.training for layer in made.members[0].encoder.transformer.encoder.layer] == [False, True]


def test_accumulation_gives_the_whole_batchs_gradients(folder):
    gradients = []
    for accumulate in (1, 2):
        made = model("gcgcn", encoder=folder, accumulate=accumulate)
        trainer = training(made)
        trainer.backward(examples(trainer, [SHORT, TANGLED, SHORT]))
        gradients.append([weight.grad for weight in trainer.weights])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_more_frozen_layers_than_there_are_is_refused(folder):
    with pytest.raises(InputError, match="fewer than 3 layers"):
        model("dhg", encoder=folder, frozen_layers=3)


def test_a_checkpoint_needs_nothing_of_its_encoders_folder(folder, tmp_path):
    made = model("gcgcn", encoder=str(shutil.copytree(folder, tmp_path / "encoder")), members=2, frozen_layers=1)
    checkpoint.save(checkpoint.Checkpoint(made), tmp_path)
    shutil.rmtree(tmp_path / "encoder")
    assert torch.equal(logits(checkpoint.load(tmp_path).model, [TANGLED]), logits(made, [TANGLED]))


def test_the_command_trains_in_mixed_precision_and_goes_on_from_the_checkpoint_alone(folder, tmp_path):
    encoder, command = str(shutil.copytree(folder, tmp_path / "encoder")), toy_command(tmp_path)
    assert main([*command, "--encoder", encoder, "--set", "bfloat16=true", "--out", str(tmp_path / "first")]) == 0
    shutil.rmtree(encoder)
    assert main([*command, "--init", str(tmp_path / "first"), "--out", str(tmp_path / "second")]) == 0
    assert checkpoint.load(tmp_path / "second").model.recipe.encoder.startswith("encoder@")


@pytest.mark.parametrize("wanted", [True, False])
def test_a_pretrained_encoder_has_its_dropout_from_the_first_step_unless_that_is_off(folder, wanted):
    made = model("dhg", encoder=folder, encoder_dropout=wanted).train()
    made.members[0].encoder.transformer.eval()  # as it is loaded
    trainer = training(made)
    trainer.step(examples(trainer, [TANGLED]))
    assert {module.training for module in made.members[0].encoder.transformer.modules()} == {wanted}
    assert made.members[0].encoder.dropout.training
