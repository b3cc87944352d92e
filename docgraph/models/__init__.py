"""The networks. In shape comments: W words, S sentences, M mentions, N entities, P pairs, R relations, d the width."""

from docgraph.models.batch import Batch, Layout
from docgraph.models.dhg import DHG
from docgraph.models.gcgcn import GCGCN
from docgraph.models.heads import AdaptiveHead, Head
from docgraph.models.network import Network
from docgraph.models.recipe import Recipe

__all__ = ["DHG", "GCGCN", "AdaptiveHead", "Batch", "Head", "Layout", "Network", "Recipe"]
