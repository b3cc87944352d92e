"""The graph that `aggregate` works on: checked once, and laid out as csrc/aggregate.h describes."""

import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from docgraph.ops import native

Indices = NDArray[np.int64]
NO_PAIRS, NO_TYPES = np.zeros((2, 0), np.int64), np.zeros(0, np.int64)


class TypedGraph:
    """A directed multigraph with typed edges. For a batch, number the nodes of its graphs consecutively.

    Args:
        edge_index: [2, E], the source and target of each edge, in any order. A duplicate counts twice.
        edge_type: [E], in [0, num_types).
        num_targets: If given, the edges lead from `num_nodes` sources to this many targets.
        group_index: [2, M], (node, group). A group stands for an edge from each member to each other member, at a cost
            linear in its size. A node may be in several groups, also of one type.
        group_type: [G], the type of each group's edges.
        excluded_index: [2, X], (source, target). Each takes one directed edge out of those that the groups stand for.
        excluded_type: [X].

    Each may be a tensor or an array of integers. The graph is built on the host; `to` moves it.

    Attributes:
        row_node, row_type: [R], int64. What each row of `aggregate`'s result belongs to: there is one for each
            (type, node) with a neighbour, sorted by type and then by node.
        rows_per_type: The sizes with which to `split` that result.
    """

    @native.on_host
    def __init__(
        self,
        edge_index: Tensor | ArrayLike,
        edge_type: Tensor | ArrayLike,
        num_nodes: int,
        num_types: int,
        *,
        num_targets: int | None = None,
        group_index: Tensor | ArrayLike = NO_PAIRS,
        group_type: Tensor | ArrayLike = NO_TYPES,
        excluded_index: Tensor | ArrayLike = NO_PAIRS,
        excluded_type: Tensor | ArrayLike = NO_TYPES,
    ) -> None:
        num_targets = num_nodes if num_targets is None else num_targets
        if min(num_nodes, num_targets) < 0 or num_types < 1:
            raise ValueError(f"num_nodes must be at least 0 and num_types at least 1, not {num_nodes} and {num_types}")
        self.num_nodes, self.num_targets, self.num_types = int(num_nodes), int(num_targets), int(num_types)
        both = min(self.num_nodes, self.num_targets)  # a group's members send and receive
        edges = native.pairs(edge_index, "edge_index", self.num_nodes, self.num_targets)
        edge_types = native.indices(edge_type, "edge_type", edges.shape[1:], num_types)
        excluded = native.indices(excluded_index, "excluded_index", (2, None), both)
        excluded_types = native.indices(excluded_type, "excluded_type", excluded.shape[1:], num_types)
        group_types = native.indices(group_type, "group_type", (None,), num_types)
        self.num_groups = len(group_types)
        member, group = native.pairs(group_index, "group_index", both, self.num_groups)
        num_lists = max(self.num_nodes, self.num_targets) + self.num_groups
        if max(num_lists, self.num_types, len(edge_types) + len(excluded_types) + 3 * len(member)) > native.LIMIT:
            raise ValueError("the graph is too large for 32-bit indices; split the batch")

        # (source, owner, type, the neighbours that an entry adds to its owner). Groups are numbered after the nodes.
        blocks: list[tuple[Any, ...]] = [(*edges, edge_types, 1)]
        if len(member) or len(excluded_types):
            _check_groups(member, group, group_types, excluded, excluded_types, both)
            size = np.bincount(group)[group]
            member, group, size = np.array([member, group, size]).compress(size > 1, axis=1)
            kind = group_types[group]
            blocks += [
                (member, self.num_targets + group, kind, 1),  # a group sums its members,
                (self.num_nodes + group, member, kind, size),  # who take that sum,
                (member, member, kind, -1),  # less themselves
                (*excluded, excluded_types, -1),  # and those excluded
            ]
        columns, end = np.empty((4, sum([len(block[0]) for block in blocks])), np.int32), 0
        for block in blocks:
            start, end = end, end + len(block[0])
            for i, values in enumerate(block):
                columns[i, start:end] = values

        sizes = dict(sources=self.num_nodes, targets=self.num_targets, groups=self.num_groups, types=self.num_types)
        # The sizes stay an array: that keeps them on the host, and torch.compile from specialising on them.
        *arrays, self._rows_per_type = native.compiled(sort_entries)(columns=columns, **sizes)
        *self._lists, self.row_node, self.row_type = map(torch.from_numpy, arrays)
        self.rows_per_type: tuple[int, ...] = tuple(self._rows_per_type.tolist())
        self._num_members = len(member)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """This graph on `device`. With `non_blocking`, the host does not wait for a copy to a GPU."""
        moved = copy.copy(self)
        tensors = [self.row_node, self.row_type, *self._lists]
        moved.row_node, moved.row_type, *moved._lists = native.transfer(tensors, device, non_blocking)
        return moved


def sort_entries(*, columns: NDArray[np.int32], sources: int, targets: int, groups: int, types: int) -> tuple[Any, ...]:
    """The lists' starts and entries, the same transposed, and the rows' nodes, types and numbers for each type."""
    source, owner, kind, neighbours = columns[:, np.lexsort((columns[2], columns[1]))].astype(np.int64)
    # A run is the entries of one owner and type. Those of a node make a row, unless they cancel.
    keys, run = np.unique(owner * types + kind, return_inverse=True)
    run_owner, run_type = np.divmod(keys, types)
    degree = np.where(run_owner < targets, np.bincount(run, neighbours).astype(np.int64), 1)
    rows = np.flatnonzero((run_owner < targets) & (degree > 0))
    rows = rows[run_type[rows].argsort(kind="stable")]
    run_target = run_owner - targets + len(rows)  # the groups' sums are numbered after the rows
    run_target[rows] = np.arange(len(rows))
    kept = degree[run] > 0
    entries = np.stack([source, run_target[run], kind, degree[run] * np.sign(neighbours)], 1, dtype=np.int32)[kept]
    transposed = entries[np.lexsort((entries[:, 2], entries[:, 0]))].take([1, 0, 2, 3], axis=1)
    starts, transposed_starts = (
        np.bincount(ends[kept] + 1, minlength=lists + groups + 1).cumsum(dtype=np.int32)
        for ends, lists in [(owner, targets), (source, sources)]
    )
    row_node, row_type = run_owner[rows], run_type[rows]
    return starts, entries, transposed_starts, transposed, row_node, row_type, np.bincount(row_type, minlength=types)


def _check_groups(
    member: Indices, group: Indices, group_types: Indices, excluded: Indices, excluded_types: Indices, num_nodes: int
) -> None:
    """Refuse a node that is twice in a group, and the exclusion of an edge that the groups do not stand for."""
    num_groups = len(group_types)
    memberships = np.sort(member * num_groups + group)
    repeated = memberships[1:][memberships[1:] == memberships[:-1]]
    if len(repeated):
        raise ValueError("group_index lists node {} twice in group {}".format(*divmod(repeated[0], num_groups)))
    if not len(excluded_types):
        return
    keys = (excluded_types * num_nodes + excluded[0]) * num_nodes + excluded[1]
    _, first, times = np.unique(keys, return_index=True, return_counts=True)
    source, target, kind = excluded[0, first], excluded[1, first], excluded_types[first]
    # Try each group of each pair's target.
    begin, end = np.searchsorted(memberships, [target * num_groups, (target + 1) * num_groups])
    pair = np.repeat(np.arange(len(first)), end - begin)
    tried = memberships[np.arange(len(pair)) + (end - np.cumsum(end - begin))[pair]] % num_groups
    wanted = source[pair] * num_groups + tried
    shared = memberships.take(np.searchsorted(memberships, wanted), mode="clip") == wanted
    shared &= (group_types[tried] == kind[pair]) & (source != target)[pair]
    wrong = np.flatnonzero(times > np.bincount(pair[shared], minlength=len(first)))
    if len(wrong):
        i = wrong[0]
        raise ValueError(
            f"excluded_index takes out {source[i]} -> {target[i]} of type {kind[i]} more often than the groups hold it"
        )
