"""Learns a model's format from how its chat template renders finished turns. No I/O: the caller renders.

    turns ──► renderings ──► frame ──► outputs ──► a shipped format, or one derived ──► checks ──► Learned

An *output* is what the model would have written for a turn: the rendering, less the prompt and the stop token. The
*frame* is the markup around its reasoning and its answer. Nothing here knows any model's markers.
"""

from sidecar.learn.choice import learn
from sidecar.learn.renderings import Render, collect
from sidecar.learn.result import Learned, is_derived

__all__ = ["Learned", "Render", "collect", "is_derived", "learn"]
