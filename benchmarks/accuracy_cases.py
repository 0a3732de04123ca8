"""Cases from the Berkeley Function Calling Leaderboard (BFCL), and the verdict on a reply to one.

The questions, the answers and the checker are the work of the Gorilla project at UC Berkeley, under Apache 2.0:
https://github.com/ShishirPatil/gorilla. They are read from its wheel, which pip fetches for each run.
"""

import importlib
import json
import random
import subprocess
import sys
import types
import zipfile
from dataclasses import dataclass
from pathlib import Path

import jsonschema

RELEASE = "bfcl-eval==2026.3.23"
CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")

Call = tuple[str, str]
"""A tool's name, and its arguments as the client got them."""


@dataclass(frozen=True)
class Case:
    id: str
    category: str
    messages: list[dict]
    functions: list[dict]
    """In BFCL's own dialect, which its checker reads."""
    tools: list[dict]
    answers: list[dict]
    """One for each call that is due. Empty where no tool fits the question."""


class Bfcl:
    def __init__(self, folder: Path) -> None:
        """Fetches the wheel into the folder, without its dependencies."""
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, RELEASE], check=True)
        [self._wheel] = folder.glob("bfcl_eval-*.whl")
        sys.path.append(str(self._wheel))
        # The table of models imports every vendor's SDK. The checker reads it only for a name with a dot.
        sys.modules["bfcl_eval.constants.model_config"] = types.SimpleNamespace(MODEL_CONFIG_MAPPING={})
        self._check = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker").ast_checker
        self._python = importlib.import_module("bfcl_eval.constants.enums").Language.PYTHON
        self._json_types = importlib.import_module("bfcl_eval.constants.type_mappings").GORILLA_TO_OPENAPI

    def sample(self, each: int, seed: int) -> list[Case]:
        """So many cases of each category, taking turns. A larger sample begins with the smaller one."""
        columns = []
        for category in CATEGORIES:
            cases = self._cases(category)
            random.Random(seed).shuffle(cases)
            columns.append(cases[:each])
        return [case for row in zip(*columns, strict=True) for case in row]

    def is_right(self, case: Case, calls: list[Call]) -> bool:
        if not case.answers:
            return not calls
        if not are_objects(calls):
            return False
        made = [{name: json.loads(arguments)} for name, arguments in calls]
        return self._check(case.functions, made, case.answers, self._python, case.category, "")["valid"]

    def _cases(self, category: str) -> list[Case]:
        answers = {}
        if category != "irrelevance":
            answers = {row["id"]: row["ground_truth"] for row in self._rows(f"possible_answer/BFCL_v4_{category}")}
        cases = []
        for row in self._rows(f"BFCL_v4_{category}"):
            functions = [function | {"name": _without_dots(function["name"])} for function in row["function"]]
            due = [
                {_without_dots(name): values for name, values in answer.items()}
                for answer in answers.get(row["id"], ())
            ]
            cases.append(Case(row["id"], category, row["question"][0], functions, [*map(self._tool, functions)], due))
        return cases

    def _rows(self, name: str) -> list[dict]:
        lines = zipfile.Path(self._wheel, f"bfcl_eval/data/{name}.json").read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    def _tool(self, function: dict) -> dict:
        return {"type": "function", "function": function | {"parameters": self._schema(function["parameters"])}}

    def _schema(self, node: dict) -> dict:
        schema = node | {"type": self._json_types[node["type"]]}
        if "properties" in node:
            schema["properties"] = {key: self._schema(value) for key, value in node["properties"].items()}
        if "items" in node:
            schema["items"] = self._schema(node["items"])
        return schema


def is_valid(case: Case, calls: list[Call]) -> bool:
    """Whether there is a call, and each names an offered tool and fits its schema."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in case.tools}
    if not calls or not are_objects(calls):
        return False
    return all(
        name in schemas and jsonschema.Draft202012Validator(schemas[name]).is_valid(json.loads(arguments))
        for name, arguments in calls
    )


def are_objects(calls: list[Call]) -> bool:
    try:
        return all(isinstance(json.loads(arguments), dict) for _, arguments in calls)
    except json.JSONDecodeError:
        return False


def _without_dots(name: str) -> str:
    """OpenAI's API allows none in a name, so BFCL replaces them too."""
    return name.replace(".", "_")
