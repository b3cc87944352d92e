"""Every row of the papers' tables, as the flags of train.py."""

from typing import NamedTuple


class Row(NamedTuple):
    label: str
    flags: str
    paper: str = ""
    seeds: int = 1
    before: tuple[str, ...] = ()  # runs that come first; "{0}" in later flags is the first one's folder


DHG, GCGCN, GDA = "--model dhg --data cdr", "--model gcgcn --data docred", "--model dhg --data gda --recipe paper"
NO_GRAPH = "--set structure_layers=0 reasoning_layers=0"
DHG_BERT = (
    "--encoder google-bert/bert-base-uncased --epochs 4 --set frozen_layers=10 encoder_dropout=false masking=0 "
    "batch_size=8 lr=1e-3 muon_lr=3e-3 encoder_lr=2e-4 average=0.98"
)
GCGCN_BERT = (
    "--encoder google-bert/bert-base-cased --epochs 5 "
    "--set frozen_layers=8 encoder_dropout=false batch_size=4 lr=1e-3 encoder_lr=1.5e-4 dropout=0.15"
)
GCGCN_BEST = (
    "--recipe best --encoder FacebookAI/roberta-base --epochs 8 --without block2 "
    "--set members=3 lstm_on_layer=10 frozen_layers=10 masking=0 batch_size=16 muon_lr=4e-3 average=0.98"
)
ALONE = f"{DHG} --no-refit"
PRETRAIN = f"{DHG} --train {{chemdisgene}} --epochs 2"

CDR = {
    "dhg-lstm": Row("DHG-LSTM", DHG, "64.7 (68.6, 54.1)", 5),
    "lstm-dre": Row("LSTM-DRE", f"{DHG} {NO_GRAPH}", "58.2 (65.3, 44.7)", 3),
    "dhg-bert": Row("DHG-BERT", f"{DHG} {DHG_BERT}", "65.9 (70.1, 54.6)"),
    "bert-dre": Row("BERT-DRE", f"{DHG} {DHG_BERT} {NO_GRAPH}", "60.2 (68.0, 45.4)"),
    "dhg-best": Row("`best`", f"{DHG} --recipe best", seeds=3),
}
ON_GDA = {
    "gda-dhg-lstm": Row("DHG-LSTM", GDA, "82.2"),
    "gda-lstm-dre": Row("LSTM-DRE", f"{GDA} {NO_GRAPH}", "78.4"),
    "gda-dhg-bert": Row("DHG-BERT", f"{GDA} --encoder google-bert/bert-base-uncased", "83.1"),
    "gda-bert-dre": Row("BERT-DRE", f"{GDA} --encoder google-bert/bert-base-uncased {NO_GRAPH}", "80.5"),
}
FIGURE_4 = [[58.2, 59.7, 62.6, 62.3], [59.1, 62.5, 64.0, 63.9], [60.2, 63.2, 64.7, 64.4], [59.5, 62.8, 63.9, 63.6]]
DEPTHS = {  # with no layer it is LSTM-DRE, and with two of each the whole model
    {(0, 0): "lstm-dre", (2, 2): "dhg-lstm"}.get((s, r), f"dhg-layers-{s}-{r}"): Row(
        f"{s} and {r}", f"{ALONE} --set structure_layers={s} reasoning_layers={r}", str(paper)
    )
    for r, papers in enumerate(FIGURE_4)
    for s, paper in enumerate(papers)
}
DHG_PARTS = {
    "dhg-lstm": CDR["dhg-lstm"]._replace(label="(whole model)", paper="64.9"),
    "dhg-layers-0-2": DEPTHS["dhg-layers-0-2"]._replace(label="structure tier", paper="60.2", seeds=3),
    "dhg-layers-2-0": DEPTHS["dhg-layers-2-0"]._replace(label="reasoning tier", paper="62.6", seeds=3),
} | {
    f"dhg-without-{parts.replace(' ', '-')}": Row(label, f"{ALONE} --without {parts}", paper, 3)
    for label, parts, paper in [
        ("context encoding", "lstm", "59.7"),
        ("dual-tier structure", "dual-tier", "62.5"),
        ("type weights", "weights", "64.2"),
        ("shortcut", "shortcut", "63.3"),
        ("input augmentation", "augmentation", "63.7"),
        ("WWA: adjacent words", "wwa", "63.1"),
        ("WWD: dependencies", "wwd", "64.0"),
        ("SSA: adjacent sentences", "ssa", "63.5"),
        ("SSC: other sentences", "ssc", "62.6"),
        ("SSA and SSC", "ssa ssc", "59.3"),
        ("MMO: mentions of a sentence", "mmo", "64.5"),
        ("MMR: mentions of an entity", "mmr", "63.8"),
        ("EEC: all entities", "eec", "62.9"),
    ]
}
STAND_IN = {
    "dhg-lstm": CDR["dhg-lstm"]._replace(label="no pre-training", paper=""),
    "dhg-pretrained": Row("with pre-training", f"{ALONE} --init {{0}}", "+4.7", 3, (PRETRAIN,)),
    "dhg-curriculum": Row(
        "with a curriculum too", f"{ALONE} --init {{1}}", "+0.4 more", 3, (ALONE, f"{PRETRAIN} --curriculum {{0}}")
    ),
}
_BERT, _DISTANT = f"{GCGCN} {GCGCN_BERT}", f"{GCGCN} {GCGCN_BERT} --distant --epochs 1"
DOCRED = {
    "gcgcn-lstm": Row("GCGCN-LSTM", GCGCN, "53.05 / 51.14", 3),
    "gcgcn-best": Row("`best`", f"{GCGCN} --recipe best"),
    "gcgcn-best-roberta": Row("`best` on RoBERTa", f"{GCGCN} {GCGCN_BEST}"),
    "gcgcn-bert": Row("GCGCN-BERT", _BERT, "57.35 / 55.43"),
    "gcgcn-pretrained": Row("with pre-training", f"{_BERT} --init {{0}}", "62.07 / 55.04", 1, (_DISTANT,)),
    "gcgcn-curriculum": Row(
        "with a curriculum too", f"{_BERT} --init {{1}}", "62.49 / 56.07", 1, (_BERT, f"{_DISTANT} --curriculum {{0}}")
    ),
}
GCGCN_PARTS = {"gcgcn-lstm": DOCRED["gcgcn-lstm"]._replace(label="(whole model)", paper="57.35 / 55.43")} | {
    f"gcgcn-without-{part}": Row(label, f"{GCGCN} --without {part}", paper)
    for label, part, paper in [
        ("edge representations", "edges", "55.85 / 53.99"),
        ("the gate, with attention", "gate", "56.02 / 54.09"),
        ("CAGGC, with a GCN", "caggc", "56.21 / 54.28"),
        ("MAGGC, with a GCN", "maggc", "56.13 / 54.20"),
        ("Extend graph", "extend", "56.26 / 54.16"),
        ("dense connections", "dense", "55.27 / 53.28"),
        ("the first block", "block1", ""),
        ("the second block", "block2", ""),
        ("type and coreference inputs", "augmentation", ""),
    ]
}
ROWS = DEPTHS | DHG_PARTS | STAND_IN | GCGCN_PARTS | CDR | ON_GDA | DOCRED
