"""The id field of a mention: no id, one id, or several."""

import re
from functools import lru_cache

SPECIES = {"species", "organismtaxon"}
NO_ID = re.compile(r"(?:[\w#]+:)?(?:-|-1|none|null|nil|n/a|cui-less)?", re.IGNORECASE)  # a bare "CHEBI:" too
VARIANT = re.compile(  # c|SUB|G|412|A,C and p.V600E;RS#:11, with or without "tmVar:"
    r"^(?:tmVar:|HGVS:|[cgmnpr]\.|[cgmnpr]?\|[A-Za-z]{2}\w*\||(?:SUB|DEL|INS|DUP|INDEL|FS)\|)"
    r"|;\s*(?:RS#|VariantGroup|CorrespondingGene):"
)
BEFORE_A_VARIANT = re.compile(r",(?=\s*(?:[Rr][Ss]\d|tmVar:|HGVS:|[cgmnpr]\.|[cgmnpr]?\|[A-Za-z]{2}\w*\|))")
SPECIES_OF_A_GENE = re.compile(r"(?:Focus|Left|Right|Prefix|Tax):\d+")  # GNormPlus puts it before the gene's own id


@lru_cache(maxsize=4096)
def split_ids(type: str, field: str) -> tuple[str, ...] | None:
    """The parts of a composite id: none if the field says that there is no id, and None if it is empty."""
    if not field.strip():
        return None
    parts = [
        part.strip()
        for piece in BEFORE_A_VARIANT.split(field)
        for part in ([piece] if VARIANT.search(piece.strip()) else re.split("[,;|]", piece))
    ]
    if type.casefold() not in SPECIES:
        parts = [part for part in parts if not SPECIES_OF_A_GENE.fullmatch(part)]
    return tuple(part for part in parts if not NO_ID.fullmatch(part))


@lru_cache(maxsize=4096)
def whole_id(field: str) -> tuple[str, ...] | None:
    """As `split_ids`, where an id is any string and never a composite."""
    field = field.strip()
    if not field:
        return None
    return () if NO_ID.fullmatch(field) else (field,)


def id_from_text(name: str) -> str:
    """The id of a mention in a document that has no ids at all."""
    return " ".join(name.lower().split())
