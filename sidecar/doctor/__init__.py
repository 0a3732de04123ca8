"""Asks an engine a few things, bare and through the rules, and says what is wrong and how to cure it.

`subject` does the asking. `checks`, `endings`, `evidence`, `findings` and `verdict` only judge what came back.
"""

from sidecar.doctor.examination import Examination, examine
from sidecar.doctor.replaying import Replay, replay
from sidecar.doctor.subject import Subject

__all__ = ["Examination", "Replay", "Subject", "examine", "replay"]
