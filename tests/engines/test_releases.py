"""Which row of an engine's releases a version gets."""

import pytest

from sidecar.commands.doctor.findings import Evidence
from sidecar.commands.doctor.subject import Subject
from sidecar.engines import KINDS, Engine, product_of
from sidecar.rules import parse_rules
from sidecar.shipped import ENGINE_KINDS


def release(kind, version):
    return Engine(product_of(kind), version=version).release


def test_every_engines_folder_is_in_the_registry():
    assert sorted(KINDS) == list(ENGINE_KINDS)


@pytest.mark.parametrize(
    ("version", "lifts"),
    [("1.0.0", False), ("1.0.1", True), ("1.0.1.post2", True), ("1.0.1rc1", False), ("1.0.2", False), (None, False)],
)
def test_sglangs_private_parameter_is_only_for_a_release_that_was_seen_to_read_it(version, lifts):
    assert release("sglang", version).lifts_gate is lifts


@pytest.mark.parametrize(
    ("version", "lifts"),
    [("0.17.1", True), ("0.35.0+cpu", True), ("0.35.1.dev7+g12ab", False), ("0.36.0", False), ("1.0.0", False)],
)
def test_hiding_the_reasoning_lifts_vllms_gate_up_to_0_35(version, lifts):
    assert release("vllm", version).hiding_reasoning_lifts_gate is lifts


def test_a_later_release_keeps_what_is_documented():
    later = release("vllm", "9.0.0")
    assert later.is_unseen
    assert later.takes_budget
    assert later.takes_full_tags


@pytest.mark.parametrize(("version", "is_read"), [("0.35.0", False), ("0.36.0", True)])
def test_vllm_reads_min_tokens_on_responses_from_0_36(version, is_read):
    assert ("min_tokens" not in release("vllm", version).unread_settings["/v1/responses"]) is is_read


@pytest.mark.parametrize(
    ("version", "model", "flags"),
    [
        ("0.36.0", "Qwen/Qwen4-8B", "--reasoning-parser qwen4 --tool-call-parser qwen4"),
        ("0.36.0", "Qwen/Qwen3.5-9B", "--reasoning-parser qwen3 --tool-call-parser qwen3_coder"),
        ("0.35.0", "Qwen/Qwen4-8B", "--reasoning-parser qwen3 --tool-call-parser qwen3_coder"),
    ],
)
def test_the_doctor_names_qwen4s_parsers_where_the_release_has_them(version, model, flags):
    rules = parse_rules({"a.rules": "reasoning_parser qwen3_5\ntool_parser qwen3_coder"})
    subject = Subject(None, Engine(product_of("vllm"), version=version), rules, model)
    evidence = Evidence(subject, subject.profile.syntax, thinks=True, observations=(), rows={})
    assert evidence.both_cures().flags == f"{flags} --enable-auto-tool-choice"
