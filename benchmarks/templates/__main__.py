"""Can the sidecar read what a model writes, whatever the model and its markers are called?

    python -m benchmarks.templates [--only REGEX] [--folder FOLDER]

Prints one line a template: `pass`, or the parts that some turn got wrong. Exits 1 if a total is below its floor.
"""

import asyncio
import json
import logging
import re
import sys
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.templates.sources import fetch, rows
from tests.support.templates.model import Model
from tests.support.templates.renaming import Renaming
from tests.support.templates.round_trip import ANONYMOUS, wrong_parts


class Trial(NamedTuple):
    title: str
    keeps_name: bool
    brackets: str | None
    """Around the renamed markers; None leaves the markers as they are."""
    floor: int


TRIALS = (
    Trial("real name", True, None, 74),
    Trial("anonymous", False, None, 68),
    Trial("anonymous, markers renamed", False, "<>", 68),
    Trial("real name, markers renamed and reshaped", True, "⟦⟧", 68),
)


def model_of(row, source, brackets=None):
    renaming = Renaming(source, brackets) if brackets else None
    return Model(source, row["stop"].split(), json.loads(row["thinking_on"] or "null"), renaming)


def why_not_judged(row, source):
    try:
        model_of(row, source).turns()
    except ValueError as error:
        return row["skip"] or str(error)
    return row["skip"]


async def judge(folder, only):
    """For each template that can be judged, the wrong parts in each trial."""
    results = []
    print("template", *(trial.title for trial in TRIALS), sep="\t")
    for row in (row for row in rows() if re.search(only, row["file"])):
        stem, source = Path(row["file"]).stem, (folder / row["file"]).read_text(encoding="utf-8")
        if why := why_not_judged(row, source):
            print(stem, f"not judged: {why}", sep="\t", flush=True)
            continue
        names = [row["model"] if trial.keeps_name else ANONYMOUS for trial in TRIALS]
        models = [model_of(row, source, trial.brackets) for trial in TRIALS]
        results.append([await wrong_parts(model, name) for model, name in zip(models, names, strict=True)])
        print(stem, *(",".join(wrong) or "pass" for wrong in results[-1]), sep="\t", flush=True)
    return results


@click.command()
@click.option("--only", default="", metavar="REGEX", help="Only the templates whose file names match.")
@click.option("--folder", type=click.Path(path_type=Path), default=Path.home() / ".cache" / "sidecar-templates")
def main(only, folder):
    logging.getLogger("sidecar").setLevel(logging.ERROR)
    fetch(folder)
    results = asyncio.run(judge(folder, only))
    is_below_a_floor = False
    for trial, wrongs in zip(TRIALS, zip(*results, strict=True), strict=False):
        passed, with_right_calls = wrongs.count([]), sum("calls" not in wrong for wrong in wrongs)
        print(f"{trial.title}: {passed} of {len(wrongs)} pass; the calls are right in {with_right_calls}")
        is_below_a_floor = is_below_a_floor or passed < trial.floor
    sys.exit(1 if is_below_a_floor and not only else 0)


if __name__ == "__main__":
    main()
