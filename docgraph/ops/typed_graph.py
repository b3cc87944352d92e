"""The graph that `aggregate` works on: checked once, and laid out as csrc/aggregate.h describes."""

import copy
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from docgraph.ops import native

Indices = NDArray[np.int64]
NO_PAIRS, NO_TYPES = np.zeros((2, 0), np.int64), np.zeros(0, np.int64)
LIMIT = 2**31 - 64  # the kernels count in int32, a warp at a time


class TypedGraph:
    """A directed multigraph with typed edges. For a batch, number the nodes of its graphs consecutively.

    Args:
        edge_index: [2, E], the source and target of each edge, in any order. A duplicate counts twice.
        edge_type: [E], in [0, num_types).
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

    def __init__(
        self,
        edge_index: Tensor | ArrayLike,
        edge_type: Tensor | ArrayLike,
        num_nodes: int,
        num_types: int,
        *,
        group_index: Tensor | ArrayLike = NO_PAIRS,
        group_type: Tensor | ArrayLike = NO_TYPES,
        excluded_index: Tensor | ArrayLike = NO_PAIRS,
        excluded_type: Tensor | ArrayLike = NO_TYPES,
    ) -> None:
        if num_nodes < 0 or num_types < 1:
            raise ValueError(f"num_nodes must be at least 0 and num_types at least 1, not {num_nodes} and {num_types}")
        self.num_nodes, self.num_types = num_nodes, num_types = int(num_nodes), int(num_types)
        edges = native.indices(edge_index, "edge_index", (2, None), num_nodes)
        edge_types = native.indices(edge_type, "edge_type", edges.shape[1:], num_types)
        excluded = native.indices(excluded_index, "excluded_index", (2, None), num_nodes)
        excluded_types = native.indices(excluded_type, "excluded_type", excluded.shape[1:], num_types)
        group_types = native.indices(group_type, "group_type", (None,), num_types)
        self.num_groups = len(group_types)
        member, group = native.indices(group_index, "group_index", (2, None), LIMIT)
        native.indices(member, "the nodes of group_index", (None,), num_nodes)
        native.indices(group, "the groups of group_index", (None,), self.num_groups)
        num_lists = num_nodes + self.num_groups
        if max(num_lists * num_types, len(edge_types) + len(excluded_types) + 3 * len(member)) > LIMIT:
            raise ValueError("the graph is too large for 32-bit indices; split the batch")
        _check_groups(member, group, group_types, excluded, excluded_types, num_nodes)

        size = np.bincount(group)[group]
        member, group, size = member[size > 1], group[size > 1], size[size > 1]
        member_types, group = group_types[group], num_nodes + group  # groups are numbered after the nodes
        blocks = [  # (source, owner, type, the neighbours that an entry adds to its owner)
            (*edges, edge_types, np.ones_like(edge_types)),
            (member, group, member_types, np.ones_like(member)),  # a group sums its members,
            (group, member, member_types, size),  # who take that sum,
            (member, member, member_types, np.full_like(member, -1)),  # less themselves
            (*excluded, excluded_types, np.full_like(excluded_types, -1)),  # and those excluded
        ]
        source, owner, kind, neighbours = (np.concatenate(column) for column in zip(*blocks, strict=True))

        # A run is the entries of one owner and type. Those of a node make a row, unless they cancel.
        order, key = _stable_sort(owner * num_types + kind)
        run_starts = np.flatnonzero(np.diff(key, prepend=-1))
        run_owner, run_type = owner[order[run_starts]], kind[order[run_starts]]
        degree = np.where(run_owner < num_nodes, np.add.reduceat(neighbours[order], run_starts), 1)
        rows = np.flatnonzero((run_owner < num_nodes) & (degree > 0))
        by_type, row_type = _stable_sort(run_type[rows])
        run_target = run_owner + (len(rows) - num_nodes)  # the groups' sums are numbered after the rows
        run_target[rows[by_type]] = np.arange(len(rows))
        run = np.repeat(np.arange(len(run_starts)), np.diff(run_starts, append=len(key)))
        if not degree.all():
            order, run = order[degree[run] > 0], run[degree[run] > 0]

        source, kind = source[order], kind[order]
        entries = np.empty((len(order), 4), np.int32)
        for i, column in enumerate([source, run_target[run], kind, degree[run] * np.sign(neighbours[order])]):
            entries[:, i] = column
        transposed = entries.take(_stable_sort(source * num_types + kind)[0], axis=0)
        transposed[:, 0], transposed[:, 1] = transposed[:, 1].copy(), transposed[:, 0].copy()

        self.row_node, self.row_type = torch.from_numpy(run_owner[rows[by_type]]), torch.from_numpy(row_type)
        self.rows_per_type: tuple[int, ...] = tuple(np.bincount(row_type, minlength=num_types).tolist())
        self._num_members = len(member)
        lists = [_starts(owner[order], num_lists), entries, _starts(source, num_lists), transposed]
        self._lists = [torch.from_numpy(array) for array in lists]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """This graph on `device`. With `non_blocking`, the host does not wait for a copy to a GPU."""
        moved = copy.copy(self)
        tensors = [self.row_node, self.row_type, *self._lists]
        moved.row_node, moved.row_type, *moved._lists = native.transfer(tensors, device, non_blocking)
        return moved


def _stable_sort(keys: Indices) -> tuple[Indices, Indices]:
    """The sorting order and the sorted keys. NumPy sorts values several times as fast as it finds a stable order."""
    packed = np.sort(keys << 32 | np.arange(len(keys)))
    return packed & 0xFFFFFFFF, packed >> 32


def _starts(owner: Indices, num_lists: int) -> NDArray[np.int32]:
    starts = np.zeros(num_lists + 1, np.int32)
    starts[1:] = np.bincount(owner, minlength=num_lists).cumsum()
    return starts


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
