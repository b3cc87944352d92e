import math

import pytest
import torch
from equations import bucket, candidates, mean, sentence_of, softmax, total
from factories import DEGENERATE, SHORT, TANGLED, logits, model


def prominence(document, entity):
    rivals = [len(other.mentions) for other in document.entities if other.type == entity.type]
    first, last, count = entity.mentions[0], entity.mentions[-1], len(entity.mentions)
    features = [math.log(count), count / max(rivals), math.log(len(rivals)), sentence_of(document, first.start) == 0]
    return torch.tensor([*features, first.start / len(document.tokens), last.end / len(document.tokens)]).double()


def plain_loops(head, document, schema, words, mentions, entities):
    """`mentions` maps (entity, mention) to a vector."""

    def pool(number, vectors):
        weights = softmax([head.pools[number](vector) for vector in vectors])
        return total((weight * vector for weight, vector in zip(weights, vectors, strict=True)), head.pair.bias)

    def as_ends(layer, first, second):
        return layer(first).chunk(2)[0] + layer(second).chunk(2)[1]

    described = [torch.cat([entities[n], prominence(document, e)]) for n, e in enumerate(document.entities)]
    pairs = {}
    for i, j in candidates(document, schema):
        meetings, steps = [], []
        for a in document.entities[i].mentions:
            for b in document.entities[j].mentions:
                step = sentence_of(document, b.start) - sentence_of(document, a.start)
                if abs(step) <= 1:
                    between = mean(head.span(w).relu() for w in words[min(a.start, b.start) : max(a.end, b.end)])
                    apart = head.distances.unflatten(0, (3, -1))[step + 1, bucket(a.start - b.start)]
                    meetings.append((between + as_ends(head.mention, mentions[i, a], mentions[j, b]) + apart).relu())
                    steps.append(abs(step))
        counts = head.counts(torch.tensor([steps.count(0), steps.count(1)]).double().log1p())
        pairs[i, j] = (
            as_ends(head.entity, described[i], described[j]) + counts + head.meeting(pool(0, meetings))
        ).relu()

    rivals = [
        torch.cat([pool(1 + side, [x for ends, x in pairs.items() if ends[side] == n]) for side in (0, 1)])
        for n in range(len(entities))
    ]
    hidden = [head.pair(x) + as_ends(head.rivals, rivals[i], rivals[j]) for (i, j), x in pairs.items()]
    return head.output(torch.stack(hidden).relu())


@pytest.mark.parametrize("name", ["dhg", "gcgcn"])
@torch.no_grad()
def test_the_head_adds_what_plain_loops_give(name):
    made, documents = model(name, context_head=True).double(), [SHORT, TANGLED, DEGENERATE["one word"]]
    head, inputs = made.members[0].head.context, []
    head.register_forward_pre_hook(lambda _, arguments: inputs.extend(map(iter, arguments[:3])))
    with_head = logits(made, documents)
    made.members[0].head.context = None

    words, mentions, entities = inputs
    expected = [
        plain_loops(
            head,
            document,
            made.schema,
            [next(words) for _ in document.tokens],
            {(n, m): next(mentions) for n, entity in enumerate(document.entities) for m in entity.mentions},
            [next(entities) for _ in document.entities],
        )
        for document in documents
    ]
    added = with_head - logits(made, documents)
    torch.testing.assert_close(added, torch.cat(expected), rtol=1e-6, atol=1e-6)  # the features are float32
