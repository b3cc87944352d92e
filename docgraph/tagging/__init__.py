"""Text to mentions, and mentions to ids."""

from docgraph.tagging.storage import is_tagger, load
from docgraph.tagging.tagger import Tagger

__all__ = ["Tagger", "is_tagger", "load"]
