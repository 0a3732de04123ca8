"""Asks an engine a few things, bare and through the rules, and says what is wrong and how to cure it.

`subject` does the asking. `checks`, `endings`, `evidence`, `findings` and `verdict` only judge what came back.
"""

from sidecar.commands.doctor.examination import Examination, examine
from sidecar.commands.doctor.printing import examination_json, print_capture, print_examination, print_replay
from sidecar.commands.doctor.replaying import Replay, replay
from sidecar.commands.doctor.subject import Subject

__all__ = [
    "Examination",
    "Replay",
    "Subject",
    "examination_json",
    "examine",
    "print_capture",
    "print_examination",
    "print_replay",
    "replay",
]
