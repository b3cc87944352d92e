from dataclasses import replace

import pytest

from docgraph.corpora.named import NAMES
from docgraph.errors import InputError
from docgraph.recipes import RECIPES, Recipe, choose, setting


def test_the_default_recipes_have_the_papers_architectures():
    for model in RECIPES:
        vectors = {"vector_width": 200}  # of the subword table, which stands in for both papers' word vectors
        assert RECIPES[model]["default"].architecture() == RECIPES[model]["paper"].architecture() | vectors
        assert not RECIPES[model]["default"].context_head


def test_the_paper_recipes_have_the_published_settings():
    dhg, gda, gcgcn = (choose(m, "paper", c, "lstm") for m, c in [("dhg", "cdr"), ("dhg", "gda"), ("gcgcn", "docred")])
    assert (dhg.width, dhg.structure_layers, dhg.reasoning_layers, dhg.lr) == (256, 2, 2, 3e-4)
    assert (gda.vectors, gda.lr) == ("random", 1e-4)
    assert (gcgcn.width, gcgcn.lr, gcgcn.weight_decay) == (128, 5e-6, 1e-4)


def test_every_recipe_fits_every_corpus_and_the_sample_needs_no_download():
    for model, names in RECIPES.items():
        for name in names:
            assert {choose(model, name, corpus, "lstm").model for corpus in (*NAMES, None)} == {model}
            sample = choose(model, name, "sample", "lstm")
            assert (sample.vectors, sample.reads_parses) == ("random", False)


@pytest.mark.parametrize(
    "change", [{"model": "gcgcn"}, {"parser": "none"}, {"without": ("wwd",)}, {"structure_layers": 0}]
)
def test_only_dependency_edges_need_a_parser(change):
    assert Recipe("dhg").reads_parses
    assert not replace(Recipe("dhg"), **change).reads_parses


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lr=1e-3", ("lr", 0.001)),
        ("Batch-Size=2", ("batch_size", 2)),
        ("decay=False", ("decay", False)),
        ("parser=spacy:a=b", ("parser", "spacy:a=b")),
    ],
)
def test_a_setting_takes_its_fields_type(text, expected):
    assert setting(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed=1", "no such setting; choose from .*width"),
        ("width", "whole number"),
        ("width=1.5", "whole number"),
        ("decay=maybe", "true or false"),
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
        Recipe("gcgcn", **dict([setting(text)]))
