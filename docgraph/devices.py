"""Where a model runs."""

import torch

from docgraph.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f"cannot use the device {name} ({cause}): pass --device cpu") from error
    return device
