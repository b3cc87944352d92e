from itertools import pairwise

import pytest
import torch
from equations import classify, encode, mean, sentence_of
from factories import ABLATIONS, CROWDED, SCHEMA, SHORT, TANGLED, document, logits, model

from docgraph.models.batch import Layout
from docgraph.models.encoders import ranks


def edge_rules(document):
    """Sections 3.3 and 3.4: for each edge type, its two kinds of node and when they are joined."""
    owner = {(n, k): m for n, entity in enumerate(document.entities) for k, m in enumerate(entity.mentions)}
    home = {key: sentence_of(document, mention.start) for key, mention in owner.items()}
    return {
        "wwa": ("word", "word", lambda a, b: abs(a - b) == 1),
        "wwd": ("word", "word", lambda a, b: document.heads[a] == b),
        "wsf": ("word", "sentence", lambda a, b: sentence_of(document, a) == b),
        "ssa": ("sentence", "sentence", lambda a, b: abs(a - b) == 1),
        "ssc": ("sentence", "sentence", lambda a, b: abs(a - b) > 1),
        "mmo": ("mention", "mention", lambda a, b: home[a] == home[b]),
        "mmr": ("mention", "mention", lambda a, b: a[0] == b[0]),
        "mef": ("mention", "entity", lambda a, b: a[0] == b),
        "eec": ("entity", "entity", lambda a, b: True),
        "bridge": ("mention", "sentence", lambda a, b: home[a] == b),
    }


def neighbours(nodes, *rules):
    found = {node: set() for node in nodes}
    for first, second, joined in rules:
        for a in nodes:
            for b in nodes:
                if a != b and (a[0], b[0]) == (first, second) and joined(a[1], b[1]):
                    found[a].add(b)
                    found[b].add(a)
    return found


def propagate(layers, h, types, weighted):
    for layer in layers:
        assert len(layer.matrices) == len(types)
        gate = torch.cat([layer.gate_update.weight, layer.gate_state.weight], 1)
        new = {}
        for i in h:
            u = layer.own.weight @ h[i]
            for t, adjacent in enumerate(types):
                for j in adjacent[i]:
                    u = u + (layer.alpha[t] if weighted else 1) / len(adjacent[i]) * (h[j] @ layer.matrices[t])  # eq. 2
            g = torch.sigmoid(gate @ torch.cat([u, h[i]]) + layer.gate_update.bias)  # eq. 3
            new[i] = g * u.tanh() + (1 - g) * h[i]  # eq. 4
        h = new
    return h


def paper(model, document):
    network, recipe, rules = model.members[0].network, model.recipe, edge_rules(document)
    absent = {*recipe.without, *["wwd"] * (recipe.parser == "none")}
    single, weighted = "dual-tier" in absent, "weights" not in absent
    lower_types = [name for name in ("wwa", "wwd", "wsf", "ssa", "ssc") if name not in absent]
    upper_types = [name for name in ("mmo", "mmr", "mef", "eec") if name not in absent]
    assert len(network.structure) == (0 if single else recipe.structure_layers)
    assert len(network.reasoning) == recipe.reasoning_layers

    words = encode(model, document)
    lower = {("word", n): vector for n, vector in enumerate(words)}
    for n, (start, end) in enumerate(pairwise(document.borders)):
        lower["sentence", n] = torch.stack(words[start:end]).amax(0)
    if recipe.structure_layers and not single:
        types = [neighbours(lower, rules[name]) for name in lower_types]
        after = propagate(network.structure, lower, types, weighted)  # eq. 6
        words = [
            after["word", n] if "shortcut" in absent else network.shortcut(torch.cat([before, after["word", n]]))
            for n, before in enumerate(words)
        ]

    upper = {}
    for n, entity in enumerate(document.entities):
        upper |= {("mention", (n, k)): mean(words[m.start : m.end]) for k, m in enumerate(entity.mentions)}
        upper["entity", n] = mean(upper["mention", (n, k)] for k in range(len(entity.mentions)))
    if single:
        upper, upper_types = upper | lower, lower_types + upper_types
    types = [neighbours(upper, rules[name], *[rules["bridge"]] * (name == "wsf")) for name in upper_types]
    upper = propagate(network.reasoning, upper, types, weighted)  # eq. 7
    return classify(model, document, [upper["entity", n] for n in range(len(document.entities))])


@torch.no_grad()
def assert_equals_the_paper(made, documents):
    expected = torch.cat([paper(made, document) for document in documents])
    torch.testing.assert_close(logits(made, documents), expected, rtol=1e-10, atol=1e-10)


def test_the_model_equals_the_papers_equations():
    assert_equals_the_paper(model("dhg").double(), [SHORT, TANGLED, CROWDED])


def test_the_gradients_equal_those_of_the_papers_equations():
    made = model("dhg").double()
    ours = torch.autograd.grad(logits(made, [TANGLED]).sin().sum(), list(made.parameters()))
    torch.testing.assert_close(ours, torch.autograd.grad(paper(made, TANGLED).sin().sum(), list(made.parameters())))


@pytest.mark.parametrize("part", ABLATIONS["dhg"])
def test_an_ablation_leaves_out_what_it_names_and_nothing_else(part):
    assert_equals_the_paper(model("dhg", without=(part,)).double(), [SHORT, TANGLED])


@pytest.mark.parametrize(("structure", "reasoning"), [(0, 0), (0, 2), (2, 0), (1, 3), (3, 1)])
def test_each_tier_has_the_layers_asked_for(structure, reasoning):
    made = model("dhg", structure_layers=structure, reasoning_layers=reasoning)
    assert_equals_the_paper(made.double(), [SHORT, TANGLED])


def test_without_a_parser_there_are_no_dependency_edges():
    assert_equals_the_paper(model("dhg", parser="none").double(), [SHORT, TANGLED])


def test_ranked_coreference_numbers_go_by_type_then_mentions_then_place():
    assert_equals_the_paper(model("dhg", ranked=True).double(), [SHORT, CROWDED, TANGLED])
    entities = [("a", "Drug", (0, 1)), ("b", "Illness", (1, 2)), ("c", "Drug", (2, 3), (4, 5)), ("d", "Drug", (3, 4))]
    assert ranks(Layout(2 * [document("a b c d c", entities)], SCHEMA)).tolist() == 2 * [1, 0, 0, 2]
