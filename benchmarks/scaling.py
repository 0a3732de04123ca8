"""Whether work grows with the input and no faster. Linux only.

python -m benchmarks.scaling [WORD]     only the cases whose name holds WORD

Each case runs at its usual size and at ten times that, in a process of its own, under a cap on memory and CPU time.
It exits 1 if a case raises, meets a cap, passes its own ceiling on memory, or grows clearly worse than linearly.
"""

import gc
import multiprocessing
import re
import resource
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.scaling_cases import CASES, Case, Running
from sidecar.errors import RequestError

MEMORY_CAP_MB = 2048
CPU_CAP_SECONDS = 30
WALL_CAP_SECONDS = 120
WORST_GROWTH = 30  # linear is 10, and quadratic 100
# Below these, a ratio says more about the clock and the allocator than about the code.
NOISE_MS = 3.0
NOISE_MB = 2.0


@dataclass
class Cost:
    ms: float = 0.0
    mb: float = 0.0
    remark: str = ""
    failed: bool = False


def megabytes(pid: int | str, field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cost_of(case: Case, size: int, stack: ExitStack) -> Cost:
    work = case.prepare(size)
    pid, clock = "self", time.process_time
    if isinstance(work, Running):
        sidecar, work = stack.enter_context(work)
        pid, clock = sidecar.process.pid, sidecar.cpu
    gc.collect()
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from here
    memory, began = megabytes(pid, "VmRSS"), clock()
    try:
        remark = work() or ""
    except RequestError as refusal:
        remark = f"refused with {refusal.status}"
    return Cost((clock() - began) * 1000, max(megabytes(pid, "VmHWM") - memory, 0), remark)


def run_capped(case: Case, size: int, result: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_MB * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS,) * 2)
    try:
        with ExitStack() as stack:
            result.send(cost_of(case, size, stack))
    except Exception as error:
        result.send(Cost(remark=f"{type(error).__name__}: {error}"[:100], failed=True))


def measure(case: Case, size: int) -> Cost:
    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run_capped, args=(case, size, sending))
    child.start()
    child.join(WALL_CAP_SECONDS)
    child.terminate()
    child.join()
    if not receiving.poll():
        return Cost(remark="stopped at a cap", failed=True)
    return receiving.recv()


def fault_of(case: Case, usual: Cost, tenfold: Cost) -> str | None:
    if usual.failed:
        return usual.remark
    if tenfold.failed:
        return tenfold.remark
    if tenfold.ms > WORST_GROWTH * max(usual.ms, NOISE_MS):
        return "time grows too fast"
    if tenfold.mb > WORST_GROWTH * max(usual.mb, NOISE_MB):
        return "memory grows too fast"
    if tenfold.mb > case.most_mb:
        return f"memory is over {case.most_mb} MB"
    return None


def main(word: str = "") -> int:
    faults = 0
    print("| Input | N | ms at N | ms at 10 N | MB at N | MB at 10 N | At 10 N |\n|---|--:|--:|--:|--:|--:|---|")
    for case in CASES:
        if word not in case.name:
            continue
        usual, tenfold = measure(case, case.size), measure(case, 10 * case.size)
        remark = tenfold.remark
        if fault := fault_of(case, usual, tenfold):
            faults += 1
            remark = f"FAILED: {fault}"
        figures = " | ".join(f"{figure:,.0f}" for figure in (case.size, usual.ms, tenfold.ms, usual.mb, tenfold.mb))
        print(f"| {case.name} | {figures} | {remark} |", flush=True)
    return min(faults, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
