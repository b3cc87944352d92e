"""Both models as one would write them in plain PyTorch and PyG: edge lists, scatter, nn.LSTM and a bilinear form.

They use the weights of a docgraph model with its default architecture, so the values can be compared.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_sequence, pad_sequence, unpack_sequence
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter, softmax

from docgraph.document import Document
from docgraph.models import dhg, gcgcn
from docgraph.models.batch import Index, Layout, bucket
from docgraph.models.model import Model
from docgraph.nn import Dropout, Linear, Links
from docgraph.training.scores import Scorer
from docgraph.training.task import Labels, labels

Batch = dict[str, Any]


class Plain(nn.Module):
    """Takes `model` over. It is its own `training.step.Task`, so the optimiser's work is the same."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.inner, self.member = model, model.members[0]
        for module in model.modules():
            module.__class__ = {Linear: nn.Linear, Dropout: nn.Dropout}.get(type(module), type(module))

    @property
    def model(self) -> "Plain":
        return self

    def example(self, documents: Sequence[Document], rng: np.random.Generator) -> tuple[Batch, Labels]:
        layout = Layout(documents, self.inner.schema)
        pieces, _, tags = self.member.encoder.inputs(layout, layout.tokens, self.inner.vocabulary)
        first = layout.mention_start[layout.first_mention]
        arrays = {
            "mention_words": np.stack(layout.mention_words),
            "mention_entity": layout.mention_entity,
            "pairs": np.stack([layout.pair_head, layout.pair_tail]),
            "distance": bucket(first[layout.pair_head] - first[layout.pair_tail]),
            **(dhg_edges if self.inner.recipe.model == "dhg" else gcgcn_edges)(layout, self.member.network),
        }
        batch: Batch = {name: torch.as_tensor(array) for name, array in arrays.items()}
        # The benchmark's vocabulary has one piece for each word.
        batch |= {"pieces": pieces[tags.rows], "types": tags.types[tags.rows], "numbers": tags.numbers[tags.rows]}
        sizes = {"mentions": len(layout.mention_entity), "entities": len(layout.entities)}
        sizes |= {"sentences": len(layout.sentence_start)}
        return batch | sizes | {"lengths": layout.lengths.tolist()}, labels(layout, self.inner.schema, Scorer())

    def loss(self, logits: Tensor, labels: Labels) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, *labels, reduction="sum")

    def forward(self, batch: Batch) -> Tensor:
        network = dhg_network if self.inner.recipe.model == "dhg" else gcgcn_network
        entities = network(self.member.network, encode(self.member.encoder, batch), batch)
        return classify(self.member.head.classifier, entities, batch)


def encode(encoder: Any, batch: Batch) -> Tensor:
    tables = {"pieces": encoder.table, "types": encoder.types, "numbers": encoder.numbers}
    x = encoder.dropout(torch.cat([F.embedding(batch[name], table).float() for name, table in tables.items()], 1))
    parts, weights = x.split(batch["lengths"]), [*encoder.lstm.parameters()]
    if x.is_cuda:
        states = torch.cat(unpack_sequence(encoder.lstm(pack_sequence(list(parts), enforce_sorted=False))[0]))
        return encoder.dropout(encoder.project(states))

    def read(parts: Sequence[Tensor], weights: list[Tensor]) -> list[Tensor]:
        start = [x.new_zeros(1, len(parts), encoder.lstm.hidden_size)] * 2
        padded = torch.lstm(pad_sequence(list(parts)), start, weights, True, 1, 0.0, True, False, False)[0]
        return [states[: len(part)] for states, part in zip(padded.unbind(1), parts, strict=True)]

    # On a CPU, two padded one-way LSTMs are several times as fast as a packed one.
    backwards = [states.flip(0) for states in read([part.flip(0) for part in parts], weights[4:])]
    return encoder.dropout(encoder.project(torch.cat([torch.cat(read(parts, weights[:4])), torch.cat(backwards)], 1)))


def mention_mean(words: Tensor, batch: Batch) -> Tensor:
    mention, word = batch["mention_words"]
    return scatter(words[word], mention, 0, batch["mentions"], "mean")


def entity_mean(mentions: Tensor, batch: Batch) -> Tensor:
    return scatter(mentions, batch["mention_entity"], 0, batch["entities"], "mean")


def classify(weights: Any, entities: Tensor, batch: Batch) -> Tensor:
    distances = weights.distances[batch["distance"]], weights.distances.flip(0)[batch["distance"]]
    head, tail = (torch.cat([entities[end], d], 1) for end, d in zip(batch["pairs"], distances, strict=True))
    tensor = torch.cat([torch.cat([weights.ee, weights.ed], 2), torch.cat([weights.de, weights.dd], 2)])
    logits = (torch.tensordot(head, tensor, 1) @ tail[:, :, None])[:, :, 0] + weights.bias  # faster than nn.Bilinear
    return logits if weights.linear is None else logits + torch.cat([head, tail], 1) @ weights.linear.flatten(0, 1)


def dhg_edges(layout: Layout, network: Any) -> dict[str, Any]:
    links = dhg.structure_links(layout) | dhg.reasoning_links(layout)
    tiers = {"lower": network.lower_types, "upper": network.upper_types}
    edges = {tier: np.hstack([_listed(links[name], n) for n, name in enumerate(tiers[tier])]) for tier in tiers}
    return edges | {"word_sentence": layout.word_sentence}


def _listed(links: Links, kind: int) -> Index:
    """[3, E]: the source, target and type of every directed edge."""
    node, group = links.groups
    edges = np.hstack([links.edges, links.members, node[np.stack(np.nonzero(np.triu(group[:, None] == group, 1)))]])
    kept = sorted({*map(tuple, edges.T.tolist())} - {*map(tuple, links.excluded.T.tolist())})
    return np.array([(*ends, kind) for pair in kept for ends in (pair, pair[::-1])], np.int64).reshape(-1, 3).T


def dhg_network(network: Any, words: Tensor, batch: Batch) -> Tensor:
    def propagate(layers: Any, h: Tensor, edges: Tensor) -> Tensor:
        for layer in layers:
            weights = {"weight": layer.alpha[:, None, None] * layer.matrices, "root": layer.own.weight.T}
            u = functional_call(_convolution(len(layer.alpha)), weights, (h, edges[:2], edges[2]))
            gate = torch.sigmoid(layer.gate_update(u) + layer.gate_state(h))
            h = gate * u.tanh() + (1 - gate) * h
        return h

    sentences = scatter(words, batch["word_sentence"], 0, batch["sentences"], "max")
    informed = propagate(network.structure, torch.cat([words, sentences]), batch["lower"])[: len(words)]
    mentions = network.dropout(mention_mean(network.shortcut(torch.cat([words, informed], 1)), batch))
    nodes = propagate(network.reasoning, torch.cat([mentions, entity_mean(mentions, batch)]), batch["upper"])
    return network.dropout(nodes[len(mentions) :])


@cache
def _convolution(types: int) -> RGCNConv:
    """PyG's layer, to be called with other weights."""
    return RGCNConv(1, 1, types, bias=False)


def gcgcn_edges(layout: Layout, network: Any) -> dict[str, Any]:
    graph = network.graph(layout)
    return {
        "context_words": np.stack([graph.word_context.target, graph.word_context.source, graph.word_distance.target]),
        "slots": np.vstack([graph.slot_contexts, graph.slots.pool.target]),
        "sparse": graph.ends,
        "complete": np.stack([graph.complete.edges.source, graph.complete.edges.target]),
        "featured": graph.complete.featured,
        "entity_type": graph.entity_type,
    }


def gcgcn_network(network: Any, words: Tensor, batch: Batch) -> Tensor:
    (context, word, distance), (source, target, edge) = batch["context_words"], batch["slots"]
    sparse, complete, weights, (caggc, maggc) = batch["sparse"], batch["complete"], network.attention, network.blocks
    scores = torch.tanh(weights.word(words)[word] + weights.distance(weights.distances)[distance]) @ weights.vector
    contexts = scatter(softmax(scores, context)[:, None] * words[word], context)
    slots = weights.source(contexts[source]) + weights.target(contexts[target])

    def edge_vectors(gate: Any, nodes: Tensor) -> Tensor:
        keys, queries = gate.key(slots), gate.query(nodes)
        betas = [torch.sigmoid(torch.tanh(keys + queries[end[edge]]) @ gate.vector) for end in sparse]
        pooled = [scatter(beta[:, None] * slots, edge, 0, sparse.shape[1], "mean") for beta in betas]
        return gate.output(torch.cat(pooled, 1))

    def convolve(layer: Any, nodes: Tensor, edges: Tensor, scores: Tensor, from_edges: Tensor) -> Tensor:
        """scores [E, H], from_edges [H, E, d]."""
        attention, outputs = softmax(scores, edges[1], num_nodes=len(nodes)).T[:, :, None], []
        inputs = nodes.expand(layer.heads, -1, -1)
        for matrix, bias, extra in zip(layer.node, layer.bias, from_edges.chunk(gcgcn.SUBLAYERS, 2), strict=True):
            messages = attention * ((inputs @ matrix + bias)[:, edges[0]] + extra)
            outputs.append(scatter(messages, edges[1], 1, len(nodes)).relu())
            inputs = torch.cat([inputs, outputs[-1]], 2)
        return network.dropout(layer.output((torch.cat(outputs, 2) + nodes).transpose(0, 1).flatten(1)))

    first = entity_mean(mention_mean(words, batch), batch)
    vectors, ends = edge_vectors(caggc.gate, first), caggc.node_score(first)
    scores = torch.tanh(ends[sparse[0], :1] + ends[sparse[1], 1:] + caggc.edge_score(vectors))
    second = convolve(caggc.convolution, first, sparse, scores, vectors @ caggc.convolution.edge)

    queries, keys = (project(second).unflatten(1, (gcgcn.HEADS, -1)) for project in (maggc.query, maggc.key))
    scores = (keys[complete[0]] * queries[complete[1]]).sum(2) / keys.shape[2] ** 0.5
    vectors = edge_vectors(maggc.gate, second) @ maggc.convolution.edge
    vectors = vectors.new_zeros(gcgcn.HEADS, len(scores), vectors.shape[2]).index_copy(1, batch["featured"], vectors)
    third = convolve(maggc.convolution, second, complete, scores, vectors)
    entities = network.dropout(torch.tanh(network.merge(torch.cat([first, second, third], 1))))
    return torch.cat([entities, network.types[batch["entity_type"]]], 1)
