"""Self-attention inside sequences that lie end to end, without padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from docgraph.ops import native
from docgraph.ops.dropout import draw_seed
from docgraph.ops.sequences import Sequences


def self_attention(query: Tensor, key: Tensor, value: Tensor, sequences: Sequences, dropout: float = 0.0) -> Tensor:
    """`F.scaled_dot_product_attention` within each sequence. The three inputs and the result are [N, heads, d]."""
    if query.dim() != 3 or not query.shape == key.shape == value.shape:
        shapes = [list(tensor.shape) for tensor in (query, key, value)]
        raise ValueError(f"query, key and value must share one shape [N, heads, d], not {shapes}")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must lie in [0, 1), not {dropout}")
    sequences.check(query, "query")
    inputs = native.promote(query, key, value)
    if query.numel() == 0:
        return inputs[2].clone()
    if query.is_cpu and native.enabled(query):
        return _operator(*inputs, sequences.spans, draw_seed() if dropout else None, float(dropout))
    return _reference(torch.stack(inputs, 1), sequences, dropout)


def _reference(inputs: Tensor, sequences: Sequences, dropout: float) -> Tensor:
    """Pads for one call of torch's attention, which is fused on a GPU. `inputs` is [N, 3, heads, d]."""
    lengths, longest = sequences.spans[:, 1], len(sequences.running)
    padded = inputs.new_zeros(len(lengths) * longest, *inputs.shape[1:]).index_put_((sequences.padded,), inputs)
    query, key, value = padded.unflatten(0, (-1, longest)).permute(2, 0, 3, 1, 4)  # [B, heads, longest, d]
    real = torch.arange(longest, device=inputs.device) < lengths.view(-1, 1, 1, 1)
    out = F.scaled_dot_product_attention(query, key, value, real, dropout)
    return out.transpose(1, 2).flatten(0, 1).index_select(0, sequences.padded)


def _inputs(query: Tensor, key: Tensor, value: Tensor, spans: Tensor, seed: Tensor | None, chance: float) -> dict:
    sizes = dict(sequences=spans.shape[0], heads=query.shape[1], width=query.shape[2])
    return dict(query=query, key=key, value=value, spans=spans, seed=seed, chance=chance, **sizes)


def _forward(query: Tensor, key: Tensor, value: Tensor, spans: Tensor, seed: Tensor | None, chance: float) -> Tensor:
    out = query.new_empty(query.shape)
    native.launch("AttentionForward", query, inputs=_inputs(query, key, value, spans, seed, chance), out=out)
    return out


def _backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, spans: Tensor, seed: Tensor | None, chance: float
) -> list[Tensor]:
    inputs = _inputs(query, key, value, spans, seed, chance)
    grads = {name: query.new_empty(query.shape) for name in ("grad_query", "grad_key", "grad_value")}
    native.launch("AttentionBackward", query, inputs=inputs, grad=grad, **grads)
    return list(grads.values())


_operator = native.define("self_attention", _forward, _backward)
