"""Times `sidecar repair` on generated rows, and checks what it wrote.

python benchmarks/repair.py [--rows 100000] [--row-bytes 10000]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "Qwen/Qwen3-8B"
WORDS = ["the", "user", "asks", "so", "first", "check", "whether", "x < 3", "then", "naïve", '"quoted"', "step.\n"]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def prose(size: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=size))[:size].strip()


def write_rows(path: Path, rows: int, reasoning: str, answer: str) -> None:
    """Whole chat responses. Every one has its thinking in `content`, and every fourth a call too."""
    with path.open("w", encoding="utf-8") as file:
        for number in range(rows):
            text = f"<think>\n{number} {reasoning}\n</think>\n\n{answer}" + ("" if number % 4 else f"\n{CALL}")
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            print(json.dumps({"id": f"chatcmpl-{number}", "choices": [choice]}, ensure_ascii=False), file=file)


def check_rows(path: Path, rows: int, reasoning: str, answer: str) -> None:
    with path.open(encoding="utf-8") as file:
        for number, line in zip(range(rows), file, strict=True):
            message = json.loads(line)["choices"][0]["message"]
            got = message["reasoning_content"], message["content"], "tool_calls" in message
            if got != (f"{number} {reasoning}", answer, number % 4 == 0):
                sys.exit(f"row {number} is wrong")


def measure(source: Path, output: Path) -> None:
    command = [sys.executable, "-m", "sidecar", "repair", str(source), "--model", MODEL, "--output", str(output)]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=Path(__file__).parent.parent)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("sidecar repair failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{source.stat().st_size / 1e6:.0f} MB in, {output.stat().st_size / 1e6:.0f} MB out")
    print(f"{seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak memory {peak:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--row-bytes", type=int, default=10_000)
    options = parser.parse_args()
    reasoning, answer = prose(options.row_bytes * 7 // 10, 1), prose(options.row_bytes * 23 // 100, 2)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        write_rows(source, options.rows, reasoning, answer)
        measure(source, output)
        check_rows(output, options.rows, reasoning, answer)


if __name__ == "__main__":
    main()
