"""The parts that both papers share, one document and one vector at a time. Only weights come from the models."""

import math

import torch


def total(vectors, like):
    return sum(vectors, torch.zeros_like(like))


def mean(vectors):
    vectors = list(vectors)
    return sum(vectors) / len(vectors)


def softmax(scores):
    return [score.exp() / sum(other.exp() for other in scores) for score in scores]


def bucket(distance):
    """The row of a distance among -512 or less, ..., -3 to -2, -1, 0, 1, 2 to 3, ..., 512 or more."""
    return 10 + int(math.copysign(min(abs(distance).bit_length(), 10), distance))


def sentence_of(document, word):
    return sum(border <= word for border in document.borders) - 1


def candidates(document, schema):
    entities = list(enumerate(document.entities))
    return [(i, j) for i, a in entities for j, b in entities if i != j and (a.type, b.type) in schema.pairs]


def lstm(module, inputs, direction=""):
    w, u, b, a = (getattr(module, f"{name}_l0{direction}") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    h = c = torch.zeros(module.hidden_size, dtype=torch.float64)
    states = []
    for x in inputs:
        i, f, g, o = (w @ x + b + u @ h + a).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        states.append(h)
    return states


def coreference(document, number, ranked):
    if not ranked:
        return number
    own = document.entities[number]
    rivals = [(-len(entity.mentions), n) for n, entity in enumerate(document.entities) if entity.type == own.type]
    return sorted(rivals).index((-len(own.mentions), number))


def encode(model, document, vectors=None):
    """DHG sections 3.1 and 3.2, on the table's word vectors or on others."""
    encoder, without = model.members[0].encoder, model.recipe.without
    inputs, encoder, pieces = [], getattr(encoder, "reader", encoder), model.vocabulary.tokenizer.encode
    for place, x in enumerate(vectors or [mean(encoder.table[row] for row in pieces(t).ids) for t in document.tokens]):
        if "augmentation" not in without:
            owners = [n for n, e in enumerate(document.entities) if any(m.start <= place < m.end for m in e.mentions)]
            kind = 1 + model.schema.entity_types.index(document.entities[owners[0]].type) if owners else 0
            number = (
                1 + coreference(document, owners[0], model.recipe.ranked) % (len(encoder.numbers) - 1) if owners else 0
            )
            x = torch.cat([x, encoder.types[kind], encoder.numbers[number]])
        inputs.append(x)
    if "lstm" not in without:
        forwards, backwards = lstm(encoder.lstm, inputs), lstm(encoder.lstm, inputs[::-1], "_reverse")[::-1]
        inputs = [torch.cat(states) for states in zip(forwards, backwards, strict=True)]
    return [encoder.project(x) for x in inputs]  # eq. 5


def classify(model, document, entities):
    """DHG eq. 8-9 and GCGCN eq. 11-13, before the sigmoid."""
    weights = model.members[0].head.classifier
    tensor = torch.cat([torch.cat([weights.ee, weights.ed], 2), torch.cat([weights.de, weights.dd], 2)])
    scores = []
    for i, j in candidates(document, model.schema):
        distance = document.entities[i].mentions[0].start - document.entities[j].mentions[0].start
        head = torch.cat([entities[i], weights.distances[bucket(distance)]])
        tail = torch.cat([entities[j], weights.distances[bucket(-distance)]])
        score = head @ (tensor @ tail) + weights.bias
        if model.recipe.model == "gcgcn":
            score = score + torch.cat([head, tail]) @ weights.linear.flatten(0, 1)
        scores.append(score)
    return torch.stack(scores)
