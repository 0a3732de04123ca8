"""Mends stored model output whose reasoning or tool calls were left in the text.

`split` reads one text, `rows` finds and rewrites the assistant turns of one row, `files` reads and writes the lines,
`thinking` reads what a row shows of a cut reply, `documents` finds the rows of a file that is not in lines, and `run`
joins them.
"""

from sidecar.commands.repair.rows import Mender
from sidecar.commands.repair.run import Counts, repair_file
from sidecar.commands.repair.split import Splitter

__all__ = ["Counts", "Mender", "Splitter", "repair_file"]
