"""What is kept between runs: downloads, parses, and the paths that checkpoints leave out."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

_hidden: dict[str, str] = {}  # by this process


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "docgraph"


def hide(path: str | Path, remember: bool) -> str:
    """A path as a checkpoint, which people share, may hold it: its last part, and a key to the rest in the cache."""
    whole = os.fsencode(os.path.abspath(os.path.expanduser(path)))
    key = hashlib.sha256(whole).hexdigest()[:12]
    if remember:
        with suppress(OSError):  # then the file has to be named again, as on any other machine
            (cache_folder() / "paths").mkdir(parents=True, exist_ok=True)
            (cache_folder() / "paths" / key).write_bytes(whole)
    name = f"{Path(os.fsdecode(whole)).name}@{key}"
    _hidden[name] = os.fsdecode(whole)
    return name


def reveal(name: str) -> str:
    """The path that `hide` was given, if that was on this machine. Any other name stays as it is."""
    hidden = re.fullmatch(r".*@([0-9a-f]{12})", name)
    note = hidden and cache_folder() / "paths" / hidden[1]
    return os.fsdecode(note.read_bytes()) if note and note.exists() else _hidden.get(name, name)
