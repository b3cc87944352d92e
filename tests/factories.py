"""Small documents, models and corpora that the tests of models and training share."""

import json
import random
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch

from docgraph.document import Document, Entity, Mention, Relation
from docgraph.experiment import _base
from docgraph.formats.text import by_first_mention
from docgraph.models import DHG, GCGCN
from docgraph.models.batch import Layout
from docgraph.models.model import Model
from docgraph.schema import Schema
from docgraph.training.checkpoint import Checkpoint
from docgraph.training.scores import Scorer
from docgraph.training.step import Trainer
from docgraph.training.task import RelationTask

SETTINGS = {"dhg": type(DHG.recipes["default"]), "gcgcn": type(GCGCN.recipes["default"])}
ABLATIONS = {name: settings.ABLATIONS for name, settings in SETTINGS.items()}
SCHEMA = Schema(("Drug", "Illness"), ("causes", "treats"), (("Drug", "Drug"), ("Drug", "Illness"), ("Illness", "Drug")))


def document(text, entities=(), relations=(), id="1"):
    """Sentences are split at "|". An entity is (id, type, token span, ...). Each sentence gets a random tree."""
    sentences = [sentence.split() for sentence in text.split("|") if sentence]
    tokens = tuple(token for sentence in sentences for token in sentence)
    borders = tuple(accumulate(map(len, sentences), initial=0))
    rng, heads = random.Random(text), [-1] * len(tokens)
    for start, end in pairwise(borders):
        order = rng.sample(range(start, end), end - start)
        for place in range(1, len(order)):
            heads[order[place]] = rng.choice(order[:place])
    found = [
        Entity(name, kind, tuple(Mention(start, end, " ".join(tokens[start:end])) for start, end in sorted(spans)))
        for name, kind, *spans in entities
    ]
    labels = tuple(sorted(Relation(*relation) for relation in relations))
    return Document(id, tokens, borders, by_first_mention(found), labels, tuple(heads))


# Nested mentions, a span of two entities, a word midway between two mentions, a pair that shares two sentences,
# pronouns in the first and in later sentences, a sentence without mentions, and an entity that meets no other.
TANGLED = document(
    "This zolane rash followed zolane use ."  # 0-6
    "|Acute liver failure and rash came with zolane ."  # 7-15
    "|It spared those on mirex ."  # 16-21
    "|They had no fever after tolb ."  # 22-28
    "|Nothing else happened ."  # 29-32
    "|Gout is common .",  # 33-36
    [
        ("zolane", "Drug", (1, 2), (4, 5), (14, 15)),
        ("rash", "Illness", (1, 3), (11, 12)),
        ("failure", "Illness", (7, 10)),
        ("liver", "Drug", (8, 9)),
        ("mirex", "Drug", (20, 21)),
        ("fever", "Illness", (25, 26)),
        ("tolb", "Drug", (27, 28)),
        ("tolb salt", "Drug", (27, 28)),
        ("gout", "Illness", (33, 34)),
    ],
    [("zolane", "rash", "causes"), ("mirex", "failure", "treats")],
)
SHORT = document(
    "They gave mirex then mirex for gout|rash followed it",
    [("mirex", "Drug", (2, 3), (4, 5)), ("gout", "Illness", (6, 7)), ("rash", "Illness", (7, 8))],
    [("mirex", "gout", "treats")],
    id="2",
)
CROWDED = document(  # more entities than the coreference table has rows
    "|".join(f"drug{n} and ill{n}" for n in range(17)),
    [(f"d{n}", "Drug", (3 * n, 3 * n + 1)) for n in range(17)]
    + [(f"i{n}", "Illness", (3 * n + 2, 3 * n + 3)) for n in range(17)],
    id="3",
)
EMPTY = document("", id="4")
DEGENERATE = {
    "no entity": document("Nothing else happened ."),
    "one entity": document("Gout is common .", [("gout", "Illness", (0, 1))]),
    "one word": document("mirex", [("a", "Drug", (0, 1)), ("b", "Illness", (0, 1))]),
    "no two in a sentence": document("mirex .|gout .", [("mirex", "Drug", (0, 1)), ("gout", "Illness", (2, 3))]),
    "isolated entity": document(
        "mirex gout|rash", [("mirex", "Drug", (0, 1)), ("gout", "Illness", (1, 2)), ("rash", "Illness", (2, 3))]
    ),
}


def recipe(name, **settings):
    tiny = {"vectors": "random", "vector_width": 6, "width": 8, "dropout": 0.0, "masking": 0.0}
    return SETTINGS[name](**tiny | {"precision": "float32"} | settings)


def model(name, documents=(TANGLED, SHORT), schema=SCHEMA, **settings):
    """An untrained model, with its own weights shaken so that no bias is zero and no scale is one."""
    torch.manual_seed(0)
    chosen = recipe(name, **settings)
    made = Model(chosen, schema, *_base(chosen, schema.entity_types, documents))
    with torch.no_grad():
        for key, parameter in made.named_parameters():
            if parameter.requires_grad and ".transformer." not in key:
                parameter += 0.15 * torch.randn_like(parameter)
    return made.eval()


def trainer(model, documents=(TANGLED,)):
    task = RelationTask(Checkpoint(model), documents, [], Scorer())
    return Trainer(task, model.recipe, model.recipe.epochs * -(-len(documents) // model.recipe.batch_size))


def examples(trainer, documents):
    return trainer.examples(documents, np.random.default_rng(0))


def logits(model, documents):
    """[P, R] of the first member."""
    return model(model.batch(Layout(documents, model.schema)))[0]


def toy_corpus(size, seed=0):
    """Documents in which the verb tells the relation."""
    rng, documents = random.Random(seed), []
    for number in range(size):
        verbs = [rng.choice(["causes", "treats"]), rng.choice(["causes", "treats", "and"])]
        text = "|".join(f"drug{rng.randrange(9)} {verb} ill{rng.randrange(9)} ." for verb in verbs)
        entities = [("0", "Drug", (0, 1)), ("1", "Illness", (2, 3)), ("2", "Drug", (4, 5)), ("3", "Illness", (6, 7))]
        relations = [(str(2 * n), str(2 * n + 1), verb) for n, verb in enumerate(verbs) if verb != "and"]
        made = document(text + "|so" + " on" * (number % 3), entities, relations, id=f"{seed}-{number}")
        documents.append(replace(made, heads=None))
    return documents


def write_docred(path, documents):
    records = []
    for made in documents:
        sentences = list(pairwise(made.borders))
        number = {entity.id: n for n, entity in enumerate(made.entities)}
        vertices = [
            [
                {"name": m.text, "type": entity.type, "sent_id": n, "pos": [m.start - start, m.end - start]}
                for m in entity.mentions
                for n, (start, end) in enumerate(sentences)
                if start <= m.start < end
            ]
            for entity in made.entities
        ]
        labels = [{"h": number[r.head], "t": number[r.tail], "r": r.type} for r in made.relations]
        sents = [made.tokens[start:end] for start, end in sentences]
        records.append({"title": made.id, "sents": sents, "vertexSet": vertices, "labels": labels})
    path.write_text(json.dumps(records))
    return str(path)


def toy_command(folder, train=6):
    """The arguments, less --out, that train a tiny model on toy files written into `folder`."""
    files = ["--train", write_docred(folder / "train.json", toy_corpus(train))]
    files += ["--dev", write_docred(folder / "dev.json", toy_corpus(4, seed=1))]
    settings = ["--set", "width=4", "vector_width=4", "lr=0.02", "precision=float32", "--epochs", "2"]
    return ["train", *files, "--vectors", "random", "--parser", "none", "--device", "cpu", *settings]
