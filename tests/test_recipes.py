from dataclasses import replace

import pytest

from docgraph.cli.train import _setting
from docgraph.corpora.named import NAMES
from docgraph.errors import InputError
from docgraph.models import DHG, GCGCN


def test_the_default_recipes_have_the_papers_architectures():
    departures = {DHG: {}, GCGCN: {"vector_width": 200, "without": ()}}
    for model, changes in departures.items():
        assert model.recipes["default"].architecture() == model.recipes["paper"].architecture() | changes
        assert not model.recipes["default"].context_head


def test_the_paper_recipes_have_the_published_settings():
    dhg, gda = (DHG.recipes["paper"].adapted("paper", corpus) for corpus in ("cdr", "gda"))
    gcgcn = replace(GCGCN.recipes["paper"], encoder="bert").adapted("paper", "docred")
    assert (dhg.width, dhg.structure_layers, dhg.reasoning_layers, dhg.lr) == (256, 2, 2, 3e-4)
    assert (gda.vectors, gda.lr) == ("random", 1e-4)
    assert (gcgcn.width, gcgcn.lr, gcgcn.encoder_lr, gcgcn.weight_decay) == (128, 5e-6, 5e-6, 1e-4)
    assert gcgcn.changed({"without": ["Gate"]}).without == ("augmentation", "gate")


@pytest.mark.parametrize("model", [DHG, GCGCN])
def test_every_recipe_fits_every_corpus_and_the_sample_needs_no_download(model):
    for name, recipe in model.recipes.items():
        assert {recipe.adapted(name, corpus).model for corpus in (*NAMES, None)} == {model.__name__.lower()}
        sample = recipe.adapted(name, "sample")
        assert (sample.vectors, sample.reads_parses) == ("random", False)


@pytest.mark.parametrize("change", [{"parser": "none"}, {"without": ("wwd",)}, {"structure_layers": 0}])
def test_only_dependency_edges_need_a_parser(change):
    assert DHG.recipes["default"].reads_parses
    assert not replace(DHG.recipes["default"], **change).reads_parses
    assert not replace(GCGCN.recipes["default"], parser="stanza").reads_parses


def changed(text):
    return GCGCN.recipes["default"].changed(dict(map(_setting, text.split())))


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("lr=1e-3", "lr", 0.001),
        ("clip=2.5", "clip", 2.5),
        ("Batch-Size=2", "batch_size", 2),
        ("decay=False", "decay", False),
        ("parser=spacy:a=b", "parser", "spacy:a=b"),
    ],
)
def test_a_setting_takes_its_fields_type(text, name, value):
    assert getattr(changed(text), name) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed=1", "no such setting; choose from .*width"),
        ("width", "whole number"),
        ("width=1.5", "whole number"),
        ("decay=maybe", "true or false"),
        ("lstm_on_layer=8", "name one with --encoder"),
        ("priors=true", "context_head=true"),
        ("encoder=bert ranked=true", "input of the BiLSTM"),
        ("encoder=bert lstm_on_layer=2 frozen_layers=3", "lower frozen_layers"),
        ("width=0", "at least 1"),
        ("width=6", "multiple of 4"),
        ("lr=-1", "at least 0"),
        ("lr=nan", "at least 0"),
        ("lr=inf", "at least 0"),
        ("dropout=1", "less than 1"),
    ],
)
def test_a_wrong_setting_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        changed(text)
