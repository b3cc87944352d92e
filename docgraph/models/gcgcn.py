"""GCGCN: Zhou et al., "Global Context-enhanced Graph Convolutional Networks for Document-level Relation
Extraction", COLING 2020. C contexts, E edges, H heads, K sublayers of width c = d / K.
"""

import torch
from torch import Tensor, nn

from docgraph.graphs.batch import Batch
from docgraph.graphs.gcgcn import GCGCNGraph
from docgraph.graphs.indexing import BUCKETS
from docgraph.models.classifier import PairClassifier
from docgraph.models.context import ContextHead
from docgraph.models.dropout import Dropout
from docgraph.models.encoders import TAG_WIDTH, tag_table
from docgraph.ops import EdgeGraph, edge_dot, edge_score, edge_softmax, edge_sum, gated_pool
from docgraph.recipes import Recipe
from docgraph.schema import Schema

SUBLAYERS = 4
HEADS = 4


def _weight(*shape: int, inputs: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5))


class WordAttention(nn.Module):
    """Eq. 2-3, once for each (sentence, entity); then a vector for each sentence of each edge."""

    def __init__(self, d: int) -> None:
        super().__init__()
        self.distances = tag_table(BUCKETS)
        self.word, self.distance = nn.Linear(d, d), nn.Linear(TAG_WIDTH, d, bias=False)
        self.vector = _weight(d, inputs=d)
        self.source, self.target = nn.Linear(d, d), nn.Linear(d, d, bias=False)  # the two halves of W_wa

    def forward(self, words: Tensor, graph: GCGCNGraph) -> Tensor:
        scores = edge_score(self.word(words), self.distance(self.distances), self.vector, graph.word_distance)
        attention = edge_softmax(scores[:, None], graph.word_context)  # eq. 2
        contexts = edge_sum(words, graph.word_context, attention).squeeze(1)  # [C, d], eq. 3
        source, target = graph.slot_contexts
        return self.source(contexts).index_select(0, source) + self.target(contexts).index_select(0, target)


class EdgeGate(nn.Module):
    """Eq. 4-5: slots [slots, d] and nodes [N, d] -> edges [E, d]."""

    def __init__(self, d: int, gated: bool) -> None:
        super().__init__()
        self.gated = gated
        self.key, self.query = nn.Linear(d, d), nn.Linear(d, d, bias=False)
        self.vector = _weight(d, inputs=d)
        self.output = nn.Linear(2 * d, d)

    def forward(self, slots: Tensor, nodes: Tensor, graph: GCGCNGraph) -> Tensor:
        keys, queries = self.key(slots), self.query(nodes)
        if self.gated:
            pooled = gated_pool(slots, keys, queries, self.vector, graph.slots)  # [E, 2, d]
        else:  # the ablation: a softmax over an edge's sentences
            scores = edge_score(keys, queries, self.vector, graph.slots.ends).view(-1, 2)
            pooled = edge_sum(slots, graph.slots.pool, edge_softmax(scores, graph.slots.pool))
        return self.output(pooled.flatten(1))


class DenseConvolution(nn.Module):
    """Eq. 7-8 for every head, then one linear map back to the width."""

    def __init__(self, d: int, heads: int, edges: bool, dense: bool) -> None:
        super().__init__()
        c = d // SUBLAYERS
        self.heads, self.dense = heads, dense
        self.node = nn.ParameterList(
            _weight(heads, inputs, c, inputs=inputs)
            for inputs in (d + k * c if dense or k == 0 else c for k in range(SUBLAYERS))
        )
        self.edge = _weight(heads, d, d, inputs=d) if edges else None  # the K matrices side by side
        self.bias = nn.Parameter(torch.zeros(SUBLAYERS, heads, 1, c))
        self.output = nn.Linear(heads * d, d)

    def forward(self, nodes: Tensor, graph: EdgeGraph, weights: Tensor, incoming: Tensor | None) -> Tensor:
        """nodes [N, d]; weights [edges, H]; incoming [N, H, d], the weighted sum of each node's edge vectors."""
        from_edges: tuple[Tensor, ...] = ()
        if self.edge is not None and incoming is not None:  # W_edge is linear, so it may follow the sum
            from_edges = (incoming.transpose(0, 1) @ self.edge).transpose(0, 1).chunk(SUBLAYERS, 2)
        x = nodes.expand(self.heads, -1, -1)  # [H, N, d + k c]
        outputs = []
        for k, (matrix, bias) in enumerate(zip(self.node, self.bias, strict=True)):
            summed = edge_sum(torch.baddbmm(bias, x, matrix).transpose(0, 1), graph, weights)  # [N, H, c]
            outputs.append(torch.relu(summed + from_edges[k] if from_edges else summed))  # eq. 7
            latest = outputs[-1].transpose(0, 1)
            x = torch.cat([x, latest], 2) if self.dense else latest  # eq. 8
        return self.output((torch.cat(outputs, 2) + nodes[:, None]).flatten(1))


class CAGGC(nn.Module):
    """The block on the sparse graph (section 4.2)."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        edges = "edges" not in without
        self.gate = EdgeGate(d, "gate" not in without) if edges else None
        # Eq. 6 maps each of its three inputs linearly to one number, so each needs one vector.
        self.node_score = nn.Linear(d, 2, bias=False)
        self.edge_score = nn.Linear(d, 1, bias=False) if edges else None
        self.convolution = DenseConvolution(d, 1, edges, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: GCGCNGraph) -> Tensor:
        as_source, as_target = self.node_score(nodes).chunk(2, 1)
        scores = as_source.index_select(0, graph.sparse.source) + as_target.index_select(0, graph.sparse.target)
        if self.gate is None or self.edge_score is None:
            return self.convolution(nodes, graph.sparse, edge_softmax(scores.tanh(), graph.sparse), None)
        edges = self.gate(slots, nodes, graph)  # [E, d]
        weights = edge_softmax(torch.tanh(scores + self.edge_score(edges)), graph.sparse)  # [E, 1], eq. 6
        return self.convolution(nodes, graph.sparse, weights, edge_sum(edges, graph.incoming, weights))


class MAGGC(nn.Module):
    """The block on the complete graph (section 4.3)."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        edges = "edges" not in without
        self.gate = EdgeGate(d, "gate" not in without) if edges else None
        self.query, self.key = nn.Linear(d, d, bias=False), nn.Linear(d, d, bias=False)
        self.convolution = DenseConvolution(d, HEADS, edges, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: GCGCNGraph) -> Tensor:
        queries, keys = self.query(nodes).unflatten(1, (HEADS, -1)), self.key(nodes).unflatten(1, (HEADS, -1))
        weights = edge_softmax(edge_dot(keys, queries * keys.shape[2] ** -0.5, graph.complete), graph.complete)  # eq. 9
        incoming = None
        if self.gate is not None:  # every other edge's vector is zero
            sparse_weights = weights.index_select(0, graph.sparse_in_complete)  # [E, H]
            incoming = edge_sum(self.gate(slots, nodes, graph), graph.incoming, sparse_weights)
        return self.convolution(nodes, graph.complete, weights, incoming)


class GCN(nn.Module):
    """The ablations' stand-in for a block: the mean over the 0/1 adjacency matrix, with no edge vectors."""

    def __init__(self, d: int, without: tuple[str, ...]) -> None:
        super().__init__()
        self.convolution = DenseConvolution(d, 1, False, "dense" not in without)

    def forward(self, nodes: Tensor, slots: Tensor | None, graph: GCGCNGraph) -> Tensor:
        uniform = edge_softmax(nodes.new_zeros(graph.sparse.num_edges, 1), graph.sparse)
        return self.convolution(nodes, graph.sparse, uniform, None)


class GCGCN(nn.Module):
    def __init__(self, recipe: Recipe, schema: Schema, encoder: nn.Module) -> None:
        super().__init__()
        d, without, relations = recipe.width, recipe.without, len(schema.relations)
        self.encoder = encoder
        self.blocks = nn.ModuleList(
            (GCN if name in without else block)(d, without)
            for place, name, block in (("block1", "caggc", CAGGC), ("block2", "maggc", MAGGC))
            if place not in without
        )
        reads_edges = any(isinstance(module, EdgeGate) for module in self.blocks.modules())
        self.attention = WordAttention(d) if reads_edges else None
        self.merge = nn.Linear((1 + len(self.blocks)) * d, d)
        self.types = tag_table(len(schema.entity_types))
        self.classifier = PairClassifier(d + TAG_WIDTH, relations, linear=True)
        self.context = ContextHead(d, d + TAG_WIDTH, relations, recipe.dropout) if recipe.context_head else None
        self.dropout = Dropout(recipe.dropout)

    def forward(self, batch: Batch) -> Tensor:
        """The logits [P, R] of every candidate pair."""
        graph = batch.graph
        assert isinstance(graph, GCGCNGraph)
        words = self.encoder(batch.words)  # [W, d], eq. 1
        mentions = batch.mention_mean(words)  # [M, d]
        nodes = [batch.entity_mean(mentions)]  # each [N, d]
        slots = None if self.attention is None else self.attention(words, graph)  # [slots, d], eq. 2-3
        for block in self.blocks:
            nodes.append(self.dropout(block(nodes[-1], slots, graph)))
        entities = self.dropout(torch.tanh(self.merge(torch.cat(nodes, 1))))  # eq. 10
        entities = torch.cat([entities, self.types.index_select(0, graph.entity_type)], 1)

        logits = self.classifier(entities, batch.pairs)  # eq. 11-13
        if self.context is not None:
            logits = logits + self.context(words, mentions, entities, batch.meetings)
        return logits
