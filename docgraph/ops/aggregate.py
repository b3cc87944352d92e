"""Typed sparse normalized aggregation (DHG eq. 2)."""

import copy

import numpy as np
import torch
from torch import Tensor


class TypedGraph:
    def __init__(self, edge_index, edge_type, num_nodes, num_types, *, group_index=None, group_type=None,
                 excluded_index=None, excluded_type=None):
        """edge_index [2, E]: (source, target). group_index [2, M]: (node, group); group_type [G].
        excluded_index [2, X], excluded_type [X]: directed pairs of a group's members that are not neighbours."""
        src, dst = np.asarray(edge_index)
        kind = np.asarray(edge_type)
        key, col, sign = [kind * num_nodes + dst], [src], [np.ones(len(src))]
        count = [sign[0]]
        node, group = np.asarray(group_index) if group_index is not None else np.zeros((2, 0), int)
        self.num_groups = 0 if group_type is None else len(group_type)
        if self.num_groups:
            k = np.asarray(group_type)[group] * num_nodes + node
            one = np.ones(len(k))
            key += [k, k]; col += [num_nodes + group, node]; sign += [one, -one]
            count += [np.bincount(group)[group], -one]
        if excluded_index is not None:
            s, d = np.asarray(excluded_index)
            key += [np.asarray(excluded_type) * num_nodes + d]; col += [s]; sign += [-np.ones(len(s))]; count += [sign[-1]]
        key, col, sign, count = map(np.concatenate, (key, col, sign, count))
        degree = np.bincount(key, count, num_types * num_nodes)
        rows = np.flatnonzero(degree)
        keep = degree[key] > 0
        self.num_nodes, self.num_types = num_nodes, num_types
        self.row_node = torch.from_numpy(rows % max(num_nodes, 1))
        self.row_type = torch.from_numpy(rows // max(num_nodes, 1))
        self.rows_per_type = tuple(np.bincount(self.row_type.numpy(), minlength=num_types).tolist())
        self._t = [torch.from_numpy(np.ascontiguousarray(a)) for a in
                   (np.searchsorted(rows, key[keep]), col[keep], sign[keep] / degree[key[keep]], node, group)]

    def to(self, device, non_blocking=False):
        return self


def aggregate(x: Tensor, graph: TypedGraph, weight: Tensor | None = None) -> Tensor:
    """x [N, d], weight [T] -> [R, d]: one row per (type, node) with a neighbour, by type and then by node."""
    row, col, coef, node, group = graph._t
    sums = x.new_zeros(graph.num_groups, x.shape[1]).index_add(0, group, x.index_select(0, node))
    out = x.new_zeros(len(graph.row_node), x.shape[1])
    out = out.index_add(0, row, torch.cat([x, sums]).index_select(0, col) * coef.to(x.dtype)[:, None])
    return out if weight is None else out * weight.index_select(0, graph.row_type)[:, None]
