from dataclasses import replace
from itertools import count, islice

import pytest
import torch
from equations import candidates
from factories import CROWDED, DEGENERATE, EMPTY, SCHEMA, SHORT, TANGLED, document, logits, model

from docgraph import extractor as inference
from docgraph.errors import InputError
from docgraph.extractor import Extractor, parser_spec
from docgraph.training import predict
from docgraph.training.checkpoint import Checkpoint


@pytest.fixture(params=["dhg", "gcgcn"])
def extractor(request):
    return Extractor(Checkpoint(model(request.param, parser="none"), 0.0))


def scores(predictions):
    return {(p.head.id, p.tail.id, p.relation): p.score for p in predictions}


def test_predictions_are_the_members_mean_probabilities_best_first():
    made = model("dhg", parser="none", members=2)
    first = logits(made, [TANGLED]).sigmoid()
    made.members = made.members[::-1]
    means = ((first + logits(made, [TANGLED]).sigmoid()) / 2).tolist()
    expected = {
        (TANGLED.entities[head].id, TANGLED.entities[tail].id, relation): score
        for (head, tail), row in zip(candidates(TANGLED, SCHEMA), means, strict=True)
        for relation, score in zip(SCHEMA.relations, row, strict=True)
    }
    found = Extractor(Checkpoint(made, 0.0)).predict(TANGLED)
    assert scores(found) == pytest.approx(expected, abs=1e-6)
    assert [p.score for p in found] == sorted((p.score for p in found), reverse=True)


def test_a_prediction_names_the_sentences_where_its_entities_meet(extractor):
    [_, (_, found)] = extractor.stream([SHORT, TANGLED])
    shared = {(p.head.id, p.tail.id): p.sentences for p in found}
    assert (shared["zolane", "rash"], shared["fever", "tolb"], shared["mirex", "gout"]) == ((0, 1), (3,), ())
    cited = {(p.head.id, p.tail.id): p.evidence for p in found}
    assert (cited["zolane", "rash"], cited["mirex", "gout"], cited["gout", "zolane"]) == ((0, 1), (2, 5), (0, 5))


def test_a_score_equal_to_the_threshold_counts(extractor):
    everything = extractor.predict(SHORT)
    assert extractor.predict(SHORT, everything[2].score) == everything[:3]
    extractor.threshold = 1.0
    assert (extractor.predict(SHORT), extractor.predict(SHORT, 0.0)) == ([], everything)


def test_an_entity_of_an_unknown_type_changes_nothing(extractor):
    stranger = document("They", [("they", "Species", (0, 1))]).entities
    assert extractor.predict(replace(SHORT, entities=stranger + SHORT.entities)) == extractor.predict(SHORT)


def test_a_stream_keeps_its_order_across_windows_and_batches(extractor, monkeypatch):
    documents = [CROWDED, EMPTY, SHORT, *DEGENERATE.values(), TANGLED, SHORT, EMPTY]
    alone = [scores(extractor.predict(one)) for one in documents]
    monkeypatch.setattr(inference, "WINDOW_TOKENS", 200)
    monkeypatch.setattr(predict, "BATCH_TOKENS", 30)
    streamed = list(extractor.stream(iter(documents)))
    assert [one for one, _ in streamed] == documents
    assert [scores(found) for _, found in streamed] == [pytest.approx(found, abs=1e-5) for found in alone]


def test_an_endless_stream_is_read_one_window_at_a_time(extractor, monkeypatch):
    monkeypatch.setattr(inference, "WINDOW_TOKENS", 200)
    numbers = count()
    stream = extractor.stream(replace(EMPTY, id=str(number)) for number in numbers)
    assert [one.id for one, _ in islice(stream, 10)] == list("0123456789")
    assert next(numbers) < 20


def test_a_document_past_a_limit_is_refused_before_any_parsing_or_scoring(extractor):
    extractor.model = extractor.parser = None
    with pytest.raises(InputError, match="document 2 has 50,010 tokens"):
        extractor.predict(replace(SHORT, tokens=SHORT.tokens * 5_001, borders=(0, 50_010)))


@pytest.mark.parametrize("fault", [InputError, OSError])
def test_a_stream_gives_all_that_it_has_read_before_it_fails(extractor, fault):
    def source():
        yield from (SHORT, TANGLED)
        if fault is OSError:
            raise OSError("the network went")
        yield from (replace(SHORT, tokens=SHORT.tokens * 5_001, borders=(0, 50_010)), CROWDED)

    documents = source()
    stream = extractor.stream(documents)
    assert [one for one, _ in islice(stream, 2)] == [SHORT, TANGLED]
    with pytest.raises(fault):
        next(stream)
    assert list(documents) == [CROWDED] * (fault is InputError)


@pytest.mark.parametrize("threshold", [50, -0.1, float("nan"), "0.5"])
def test_a_threshold_must_be_a_score(extractor, threshold):
    with pytest.raises(InputError, match="from 0 to 1"):
        extractor.stream([SHORT], threshold)
    extractor.threshold = threshold
    with pytest.raises(InputError, match="from 0 to 1"):
        extractor.predict(SHORT)


def test_a_checkpoint_shows_some_relations_and_others_can_be_asked_for():
    saved = Checkpoint(model("dhg", parser="none"), 0.0, shown=["causes"])
    both = Extractor(saved, relations=["TREATS", "causes"]).predict(SHORT)
    assert Extractor(saved).predict(SHORT) == [p for p in both if p.relation == "causes"] != []
    assert Extractor(saved).predict(SHORT, relations="treats") == [p for p in both if p.relation == "treats"] != []
    with pytest.raises(InputError, match="no relation 'cures': choose from causes, treats"):
        Extractor(saved).predict(SHORT, relations=["cures"])


def test_text_needs_a_tagger_of_the_models_types(extractor):
    with pytest.raises(InputError, match="--tagger"):
        extractor.predict("Zolane caused a rash.")
    with pytest.warns(UserWarning, match="--tagger"):
        assert extractor.predict(replace(SHORT, entities=(), annotated=False)) == []


def test_a_model_keeps_its_need_for_a_parser():
    parsing = model("dhg", parser="spacy:old").recipe
    assert (parser_spec(parsing), parser_spec(parsing, "spacy:new")) == ("spacy:old", "spacy:new")
    assert parser_spec(model("gcgcn").recipe, "spacy:new") == "none"
    with pytest.raises(InputError, match="trained on parses by spacy:old"):
        parser_spec(parsing, "none")


def test_dropout_never_reaches_a_prediction():
    made = model("dhg", parser="none", dropout=0.5).train()
    state = torch.get_rng_state()
    assert Extractor(Checkpoint(made, 0.0)).predict(SHORT) == Extractor(Checkpoint(made.train(), 0.0)).predict(SHORT)
    assert torch.equal(torch.get_rng_state(), state)
