"""Launch every kernel in every dtype, on aligned and odd widths, for compute-sanitizer to watch.

PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck python -m benchmarks.sanitize cuda
"""

import sys
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from docgraph import ops
from docgraph.ops import native

NODES, EDGES, TYPES, SLOTS = 41, 300, 3, 500


def launch_all(device: torch.device, dtype: torch.dtype, width: int) -> None:
    rng = np.random.default_rng(width)
    edges = rng.integers(NODES - 1, size=(2, EDGES))  # the last node is isolated
    edges[0, :70], edges[1, 70:140] = 0, 1  # lists longer than two warps
    groups: dict[str, Any] = {
        "group_index": np.stack([np.arange(38), np.arange(38) // 35]),
        "group_type": np.array([0, 2]),
    }
    typed = ops.TypedGraph(edges, rng.integers(TYPES, size=EDGES), NODES, TYPES, **groups).to(device)
    graph = ops.EdgeGraph(edges, NODES, NODES).to(device)
    few_targets = ops.EdgeGraph(edges % [[NODES], [2]], NODES, 2).to(device)
    slots = ops.SlotGraph(edges, rng.integers(EDGES, size=SLOTS), NODES).to(device)

    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=dtype).to(device).requires_grad_()

    x, vector = leaf(NODES, width), leaf(width)
    outputs = [
        ops.aggregate(x, typed, reduce="sum"),
        ops.aggregate(x, typed, leaf(TYPES)),
        ops.gated_update(x, *leaf(NODES, 2 * width).chunk(2, 1)),
        ops.edge_score(x, x, vector, graph),
        ops.edge_score(x, leaf(2, width), vector, few_targets),
        ops.gated_pool(leaf(SLOTS, width), leaf(SLOTS, width), x, vector, slots),
        ops.edge_sum(x, graph),
    ]
    for heads in (1, 3, 4):
        nodes = leaf(NODES, heads, width)
        outputs.append(ops.edge_dot(x, nodes, graph))
        weights = ops.edge_softmax(ops.edge_dot(nodes, nodes, graph), graph)
        outputs += [ops.edge_sum(nodes, graph, weights), ops.edge_sum(x, graph, weights)]
    torch.autograd.backward(outputs, [output.detach() for output in outputs])
    if not all(result.cpu().isfinite().all() for result in outputs):
        raise AssertionError(f"a result is not finite in {dtype} at width {width}")


if __name__ == "__main__":
    native.STRETCH = 24  # so that the lists of 70 edges and the group of 35 are hubs
    for dtype, width in product(native.DTYPES, (7, 32, 129, 264)):
        launch_all(torch.device(sys.argv[1]), dtype, width)
    print("launched every kernel")
