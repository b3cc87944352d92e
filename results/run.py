"""Run rows of docs/results.md, keep each seed's scores in results/runs/, and write the tables anew.

python -m results.run                       lists the rows, with their flags and the seeds that have been run
python -m results.run ROW... [--seed N...]  runs them; any other flag after them, such as --parser, goes to train.py
python -m results.run --tables              only writes the tables
"""

import json
import platform
import re
import sys
import time
import tomllib
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import docgraph
from docgraph.cli import main as command
from docgraph.corpora import named
from docgraph.training.folder import read_json, selection_of
from results import tables
from results.rows import ROWS


def run(name: str, seed: int, out: Path, extra: list[str]) -> dict[str, Any]:
    row, began = ROWS[name], time.process_time()
    folders = [*(out / f"{name}.{seed}.{step}" for step in range(len(row.before))), folder := out / f"{name}.{seed}"]
    for flags, place in zip((*row.before, row.flags), folders, strict=True):
        distant = chemdisgene(out) if "{chemdisgene}" in flags else None
        words = [word.format(*folders, chemdisgene=distant) for word in flags.split()]
        if status := command(["train", *words, "--seed", str(seed), "--out", str(place), "--resume", *extra]):
            sys.exit(status)
    selection, settings = selection_of(folder), read_json(folder / "run.json")
    record = {
        "version": tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["version"],
        "processor": processor(),
        "precision": settings["precision"],
        "cpu_minutes": (time.process_time() - began) / 60,
        "curve": [json.loads(line)["dev_f1"] for line in (selection / "log.jsonl").read_text().splitlines()],
        "dev": read_json(selection / "dev.json"),
    }
    if name in tables.TESTED:
        record["test"] = docgraph.evaluate(selection, split="test")
        record |= {"refitted": docgraph.evaluate(folder, split="test")} if settings["refit"] else {}
    return brief(record)


def brief(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: brief(part) for key, part in value.items() if key != "relations"}
    return (
        list(map(brief, value)) if isinstance(value, list) else round(value, 2) if isinstance(value, float) else value
    )


def processor() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    return (re.findall(r"model name\s*: (.*)", info.read_text() if info.exists() else "") or [platform.machine()])[0]


def chemdisgene(out: Path) -> Path:
    """ChemDisGene's distantly labelled abstracts in CDR's terms: chemicals, diseases, and CID for marker/mechanism."""
    parts = [named._find("chemdisgene", f"ctd_part{number}.pubtator.gz") for number in (1, 2)]
    if not all(parts):
        sys.exit("put ChemDisGene's ctd_part1.pubtator.gz and ctd_part2.pubtator.gz in $DOCGRAPH_DATA/chemdisgene")
    out.mkdir(parents=True, exist_ok=True)
    with (path := out / "chemdisgene.jsonl").open("w") as file:
        for document in docgraph.read(*filter(None, parts)):
            entities = {entity.id: entity for entity in document.entities if entity.type in ("Chemical", "Disease")}
            mentions = [
                {"start": mention.start_char, "end": mention.end_char, "type": entity.type, "id": entity.id}
                for entity in entities.values()
                for mention in entity.mentions
            ]
            causes = [
                {"head": r.head, "tail": r.tail, "relation": "CID"}
                for r in document.relations
                if r.type == "chem_disease:marker/mechanism" and {r.head, r.tail} <= entities.keys()
            ]
            record = {"id": document.id, "text": document.text, "mentions": mentions, "relations": causes}
            print(json.dumps(record), file=file)
    return path


def main() -> None:
    parser = ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    parser.add_argument("--seed", type=int, nargs="+", help="default: those of the row that have no record yet")
    parser.add_argument("--out", type=Path, default=Path("runs/results"), help="where the checkpoints go")
    parser.add_argument("--tables", action="store_true")
    args, extra = parser.parse_known_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    if not args.rows and not args.tables:
        for name, row in sorted(ROWS.items()):
            print(f"{name} ({len(tables.records(name))} of {row.seeds} seeds): {'; '.join([*row.before, row.flags])}")
        return
    for name in args.rows:
        for seed in args.seed or sorted({*range(1, ROWS[name].seeds + 1)} - tables.records(name).keys()):
            (tables.RUNS / f"{name}.{seed}.json").write_text(json.dumps(run(name, seed, args.out, extra)) + "\n")
    tables.PAGE.write_text(tables.filled(tables.PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
