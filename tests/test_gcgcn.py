from collections import defaultdict
from itertools import pairwise, permutations

import pytest
import torch
from equations import bucket, classify, encode, mean, softmax, total
from factories import ABLATIONS, CROWDED, SHORT, TANGLED, logits, model

PRONOUNS = {"he", "she", "it", "they", "his", "her", "its", "their", "him", "them", "this", "these"}
SUBLAYERS = HEADS = 4


def inside(entity, span):
    return [mention for mention in entity.mentions if span[0] <= mention.start < span[1]]


def entity_graph(document, extend):
    """Section 3: the spans of words on each edge (u, v)."""
    sentences = list(pairwise(document.borders))
    joined = [
        (before[0], end)
        for before, (start, end) in pairwise(sentences)
        if extend and any(token.lower() in PRONOUNS for token in document.tokens[start:end])
    ]
    graph = {}
    for (u, a), (v, b) in permutations(enumerate(document.entities), 2):
        shared, extended = ([s for s in spans if inside(a, s) and inside(b, s)] for spans in (sentences, joined))
        if shared or extended:
            graph[u, v] = shared or extended
    return graph


def attend(weights, words, entity, span):
    """Eq. 2-3. Of two mentions that are equally near, the one before the word counts."""
    scores = []
    for j in range(*span):
        distances = [j - word for mention in inside(entity, span) for word in range(mention.start, mention.end)]
        position = weights.distances[bucket(min(distances, key=lambda distance: (abs(distance), -distance)))]
        scores.append(weights.vector @ torch.tanh(weights.word(words[j]) + weights.distance(position)))
    return sum(alpha * words[j] for alpha, j in zip(softmax(scores), range(*span), strict=True))


def edge_vector(weights, sentences, ends, gated):
    """Eq. 4-5."""
    halves = []
    for node in ends:
        scores = [weights.vector @ torch.tanh(weights.key(h) + weights.query(node)) for h in sentences]
        betas = [score.sigmoid() / len(sentences) for score in scores] if gated else softmax(scores)
        halves.append(sum(beta * h for beta, h in zip(betas, sentences, strict=True)))
    return weights.output(torch.cat(halves))


def convolve(weights, head, nodes, adjacency, edges, dense):
    """Eq. 7-8 for one head: the sublayers side by side, plus the input. A missing edge vector is zero."""
    c = len(nodes[0]) // SUBLAYERS
    layers = [nodes]
    for k in range(SUBLAYERS):
        inputs = [torch.cat(parts) for parts in zip(*layers, strict=True)] if dense else layers[-1]
        bias, outputs = weights.bias[k, head, 0], []
        for v in range(len(nodes)):
            messages = []
            for u, weight in adjacency[v].items():
                message = inputs[u] @ weights.node[k][head] + bias
                if (u, v) in edges:
                    message = message + edges[u, v] @ weights.edge[head, :, k * c : (k + 1) * c]
                messages.append(weight * message)
            outputs.append(total(messages, bias).relu())
        layers.append(outputs)
    return [torch.cat(parts) + node for node, *parts in zip(*layers, strict=True)]


def adjacency(kind, block, head, nodes, graph, edges):
    """Eq. 6 or 9, as {v: {u: weight}}."""
    scores = defaultdict(dict)
    if kind == "maggc":
        c = len(nodes[0]) // HEADS
        queries, keys = ([project(node).split(c)[head] for node in nodes] for project in (block.query, block.key))
        scores |= {v: {u: query @ key / c**0.5 for u, key in enumerate(keys)} for v, query in enumerate(queries)}
    for u, v in graph if kind != "maggc" else ():
        score = torch.zeros((), dtype=torch.float64)  # a plain GCN weighs its neighbours alike
        if kind == "caggc":
            score = block.node_score.weight[0] @ nodes[u] + block.node_score.weight[1] @ nodes[v]
            score = torch.tanh(score + block.edge_score.weight[0] @ edges[u, v] if edges else score)
        scores[v][u] = score
    return {v: dict(zip(scores[v], softmax(list(scores[v].values())), strict=True)) for v in range(len(nodes))}


def paper(model, document):
    network, without = model.members[0].network, model.recipe.without
    words = encode(model, document)  # eq. 1
    stages = [[mean(mean(words[m.start : m.end]) for m in entity.mentions) for entity in document.entities]]
    graph = entity_graph(document, "extend" not in without)

    sentences = {}
    if "edges" not in without:
        weights = network.attention
        w_wa = torch.cat([weights.source.weight, weights.target.weight], 1)
        for edge, spans in graph.items():
            views = [[attend(weights, words, document.entities[end], span) for end in edge] for span in spans]
            sentences[edge] = [w_wa @ torch.cat(both) + weights.source.bias for both in views]

    kinds = [name for place, name in (("block1", "caggc"), ("block2", "maggc")) if place not in without]
    for name, block in zip(kinds, network.blocks, strict=True):
        nodes, kind, edges = stages[-1], "gcn" if name in without else name, {}
        for (u, v), found in sentences.items() if kind != "gcn" else ():
            edges[u, v] = edge_vector(block.gate, found, (nodes[u], nodes[v]), "gate" not in without)
        heads = []
        for head in range(HEADS if kind == "maggc" else 1):
            matrix = adjacency(kind, block, head, nodes, graph, edges)
            heads.append(convolve(block.convolution, head, nodes, matrix, edges, "dense" not in without))
        stages.append([block.convolution.output(torch.cat(parts)) for parts in zip(*heads, strict=True)])

    entities = []
    for entity, *parts in zip(document.entities, *stages, strict=True):
        kind = network.types[model.schema.entity_types.index(entity.type)]
        entities.append(torch.cat([torch.tanh(network.merge(torch.cat(parts))), kind]))  # eq. 10-12
    return classify(model, document, entities)


@torch.no_grad()
def assert_equals_the_paper(made, documents):
    expected = torch.cat([paper(made, document) for document in documents])
    torch.testing.assert_close(logits(made, documents), expected, rtol=1e-10, atol=1e-10)


def test_the_model_equals_the_papers_equations():
    assert_equals_the_paper(model("gcgcn").double(), [SHORT, TANGLED, CROWDED])


def test_the_gradients_equal_those_of_the_papers_equations():
    made = model("gcgcn").double()
    ours = torch.autograd.grad(logits(made, [TANGLED]).sin().sum(), list(made.parameters()))
    torch.testing.assert_close(ours, torch.autograd.grad(paper(made, TANGLED).sin().sum(), list(made.parameters())))


@pytest.mark.parametrize("part", ABLATIONS["gcgcn"])
def test_an_ablation_leaves_out_what_it_names_and_nothing_else(part):
    assert_equals_the_paper(model("gcgcn", without=(part,)).double(), [SHORT, TANGLED])


def test_a_pronoun_joins_only_pairs_that_share_no_sentence():
    """The transcription's own graph, by hand: "rash followed it" reaches back to "mirex" and "gout"."""
    plain, extended = [(0, 7)], [(0, 10)]
    assert entity_graph(SHORT, False) == {(0, 1): plain, (1, 0): plain}
    joined = dict.fromkeys([(0, 2), (2, 0), (1, 2), (2, 1)], extended)
    assert entity_graph(SHORT, True) == {(0, 1): plain, (1, 0): plain} | joined
