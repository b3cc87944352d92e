"""Join ChemDisGene's abstracts to their relations: python -m scripts.ready.chemdisgene CLONE DATA"""

import gzip
import sys
from collections import defaultdict
from pathlib import Path

PARTS = {
    "ctd_part1": ("ctd_derived/dev_abstracts", "ctd_derived/dev_relationships"),
    "ctd_part2": ("ctd_derived/test_abstracts", "ctd_derived/test_relationships"),
    "curated_dev": ("curated/abstracts", "curated/approved_relns_ctd_v1", "curated/approved_relns_new_v1"),
}


def convert(clone: Path, data: Path) -> None:
    def text(name: str) -> str:
        return gzip.decompress((clone / "data" / name).read_bytes()).decode().strip()

    (data / "chemdisgene").mkdir(parents=True, exist_ok=True)
    for part, (abstracts, *tables) in PARTS.items():
        relations = defaultdict(list)
        for line in (line for table in tables for line in text(f"{table}.tsv.gz").splitlines()):
            relations[line.partition("\t")[0]].append(line)
        blocks = {block.partition("|")[0]: block for block in text(f"{abstracts}.txt.gz").split("\n\n")}
        kept = [pmid for pmid in blocks if part != "curated_dev" or int(pmid) % 2]
        joined = "".join("\n".join([blocks[pmid], *relations[pmid], "\n"]) for pmid in kept)
        (data / "chemdisgene" / f"{part}.pubtator.gz").write_bytes(gzip.compress(joined.encode()))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    convert(*map(Path, sys.argv[1:]))
