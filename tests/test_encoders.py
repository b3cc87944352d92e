import copy
import json
import pickle
import shutil
from dataclasses import replace

import equations
import numpy as np
import pytest
import torch
from factories import EMPTY, SCHEMA, SHORT, TANGLED, document, examples, logits, model, toy_command
from factories import trainer as training
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from docgraph.cli import main
from docgraph.errors import InputError
from docgraph.formats.text import raw_document
from docgraph.models import pretrained, transformer
from docgraph.models.batch import Layout
from docgraph.training import checkpoint

transformers = pytest.importorskip("transformers")
WINDOW = 16


@pytest.fixture(scope="module", params=["bert", "roberta", "modernbert"])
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
        trainer = trainers.BpeTrainer(vocab_size=290, special_tokens=[*special.values()], initial_alphabet=alphabet)
        tokenizer.train_from_iterator([" mirex gout rash", "mirex )."], trainer)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        wrapper, positions = transformers.RobertaTokenizerFast, WINDOW + 2
    ids = {}
    if request.param == "modernbert":  # whose tokenizer has no class of its own, and whose layers are not BERT's
        wrapper, positions = transformers.PreTrainedTokenizerFast, WINDOW
        ids = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "cls", "sep")}
    path = tmp_path_factory.mktemp(request.param)
    wrapper(tokenizer_object=tokenizer, **special).save_pretrained(path)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(
        request.param,
        vocab_size=tokenizer.get_vocab_size() + 2,
        max_position_embeddings=positions,
        **shape | quiet | ids,
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(path)
    return str(path)


def encode(made, documents):
    return made.members[0].encoder(made.batch(Layout(documents, SCHEMA)).words)


def recorded(made, documents, tokens=None):
    """The pieces that the transformer is given."""
    groups, *_ = made.batch(Layout(documents, SCHEMA), tokens).words
    return groups[0].pieces.tolist()


@pytest.mark.parametrize("text", ["mirex Gave gout", "mirex-a (gout). a", "a 3.5g"])
def test_both_passes_are_those_of_the_hubs_own_tokenizer_and_model(folder, text):
    made, read = model("dhg", encoder=folder), raw_document("1", text)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt", return_offsets_mapping=True)
    opens, closes = inputs.pop("offset_mapping")[0].T
    hubs = transformers.AutoModel.from_pretrained(folder)
    states = hubs(**inputs).last_hidden_state[0]
    spans = zip(read.spans[::2], read.spans[1::2], strict=True)
    words = [states[(opens < end) & (closes > start)].mean(0) for start, end in spans]
    encoder = made.members[0].encoder
    ours, expected = encode(made, [read]), encoder.project(torch.stack(words))
    assert recorded(made, [read]) == inputs["input_ids"][0].tolist()
    torch.testing.assert_close(ours, expected)
    (ours + expected).square().sum().backward()
    for name, weight in encoder.transformer.named_parameters():
        torch.testing.assert_close(weight.grad, hubs.get_parameter(name).grad, rtol=1e-3, atol=1e-3)


def test_words_that_hide_an_entity_do_not_run_together(folder):
    made, tokens = model("dhg", encoder=folder), ["gout", "gout", "gout", ")"]
    assert recorded(made, [raw_document("1", "a-b)")], tokens) == recorded(made, [raw_document("1", "gout gout gout)")])


def test_a_checkpoint_of_format_1_still_reads_word_by_word(folder, tmp_path):
    made, read = model("dhg", encoder=folder), raw_document("1", "mirex gout).")
    checkpoint.save(checkpoint.Checkpoint(made), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["recipe"]["bfloat16"] = False
    checkpoint._migrate(config, {}, made.vocabulary)
    made.base.config = pretrained.untrained(config["transformer"]).config
    checkpoint.save(checkpoint.Checkpoint(made), tmp_path)
    alone = [piece for token in read.tokens for piece in made.vocabulary.pieces(token)]
    assert recorded(checkpoint.load(tmp_path).model, [read])[1:-1] == alone


@pytest.mark.parametrize("length", [WINDOW - 2, WINDOW - 1, 21, 22, 150])
@torch.no_grad()
def test_windows_cover_a_long_document_and_each_word_is_read_in_its_most_central_one(folder, length):
    made, rng = model("dhg", encoder=folder), np.random.default_rng(0)
    encoder, vocabulary, room = made.members[0].encoder, made.vocabulary, WINDOW - 2
    long = document(" ".join(["mirex", *rng.choice(["mirex", "gout", "rash"], length - 1)]))
    pieces = vocabulary.tokenizer.encode(" ".join(long.tokens), add_special_tokens=False).ids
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
    [windows], word_mean, _ = made.batch(Layout([blank], SCHEMA)).words
    read = word_mean(windows.pieces[:, None].float())[:, 0]  # each word's mean piece number
    assert read[[0, 3]].tolist() == [*made.vocabulary.pieces("mirex"), *made.vocabulary.pieces(" gout")]
    assert encode(made, [replace(plain, tokens=("",) * 5)]).isfinite().all()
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

    stack = "layers" if made.base.config.model_type == "modernbert" else "layer"
    assert moved(".embeddings.") == moved(f".{stack}.0.") == 0
    assert (moved(f".{stack}.1."), moved(".project."), moved(".classifier.")) == pytest.approx(
        (0.001, 0.025, 0.025), 1e-3
    )
    assert [layer.training for layer in getattr(getattr(made.base, "encoder", made.base), stack)] == [False, True]


def test_frozen_layers_read_a_window_once_within_their_memory_and_give_the_same_bits(folder, monkeypatch):
    made = model("gcgcn", encoder=folder, frozen_layers=1)
    if not made.members[0].encoder.unpadded:
        pytest.skip("only BERT's own architecture remembers")
    plain, trainer, calls = logits(made, [SHORT, TANGLED]), training(made), []
    for each in (made, trainer.averaged):
        each.base.embeddings.register_forward_hook(lambda *_: calls.append(1))
    first = logits(made, [SHORT, TANGLED])
    count = len(calls)
    assert torch.equal(logits(trainer.averaged, [SHORT, TANGLED]), first) and len(calls) == count > 0
    torch.testing.assert_close(first, plain, rtol=1e-4, atol=1e-4)
    monkeypatch.setattr(transformer, "MEMORY", 1000)
    logits(made.train(), [TANGLED])
    assert torch.equal(logits(made, [SHORT, TANGLED]), first)
    assert 0 < sum(state.nbytes for state in made.members[0].encoder.memory.values()) <= 1000


@pytest.mark.parametrize("apart", [False, True])
def test_members_share_their_frozen_layers_states_unless_those_layers_differ(folder, apart):
    made = model("gcgcn", encoder=folder, frozen_layers=1, encoder_dropout=False, members=2)
    if not made.members[0].encoder.unpadded:
        pytest.skip("only BERT's own architecture remembers")
    second, calls = made.members[1].encoder.transformer.embeddings, []
    second.LayerNorm.bias.add_(apart)
    batch = made.batch(Layout([SHORT, TANGLED], SCHEMA))
    plain = made(batch)
    second.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(made.train()(batch), plain, rtol=1e-4, atol=1e-4)
    assert bool(calls) == apart


def test_accumulation_gives_the_whole_batchs_gradients(folder):
    gradients = []
    for accumulate in (1, 2):
        made = model("gcgcn", encoder=folder, accumulate=accumulate)
        trainer = training(made)
        trainer.backward(examples(trainer, [SHORT, TANGLED, SHORT]))
        gradients.append([weight.grad for weight in trainer.weights])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("setting", ["frozen_layers", "lstm_on_layer"])
def test_more_layers_than_there_are_is_refused(folder, setting):
    with pytest.raises(InputError, match=f"fewer than 3 layers: lower {setting}"):
        model("dhg", encoder=folder, **{setting: 3})


def test_the_lstm_reads_one_layer_of_the_hubs_own_model_and_its_checkpoint_has_no_later_one(folder, tmp_path):
    read = document("a mirex gout mirex", [("mirex", "Drug", (1, 2), (3, 4)), ("gout", "Illness", (2, 3))])
    checkpoint.save(checkpoint.Checkpoint(model("gcgcn", encoder=folder, lstm_on_layer=1)), tmp_path)
    made = checkpoint.load(tmp_path).model.double()
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(" ".join(read.tokens), return_tensors="pt")
    hubs = transformers.AutoModel.from_pretrained(folder).double()
    states = hubs(**inputs, output_hidden_states=True).hidden_states[1][0]
    states = hubs.final_norm(states) if hubs.config.model_type == "modernbert" else states
    vectors = [states[slice(*inputs.word_to_tokens(word))].mean(0) for word in range(4)]
    torch.testing.assert_close(encode(made, [SHORT, read])[-4:], torch.stack(equations.encode(made, read, vectors)))
    assert made.base.config.num_hidden_layers == 1


def test_a_checkpoint_needs_nothing_of_its_encoders_folder(folder, tmp_path):
    made = model("gcgcn", encoder=str(shutil.copytree(folder, tmp_path / "encoder")), members=2, frozen_layers=1)
    checkpoint.save(checkpoint.Checkpoint(made), tmp_path)
    shutil.rmtree(tmp_path / "encoder")
    loaded = pickle.loads(pickle.dumps(checkpoint.load(tmp_path).model))
    assert torch.equal(logits(loaded, [TANGLED]), logits(made, [TANGLED]))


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
