"""Hy3's template refuses the effort "none", and has a word of its own for it."""

import json

import pytest

from sidecar.formats import Start
from tests.planner.planning import plan

OFF = {"reasoning_effort": "no_think"}


@pytest.mark.parametrize("asked", [{"thinking": False}, {"reasoning_effort": "none"}, {"chat_template_kwargs": OFF}])
def test_every_way_to_say_off_becomes_the_templates_word(asked):
    made = plan("", model="tencent/Hy3", **asked)
    body = json.loads(made.body)
    assert (body["chat_template_kwargs"], body.get("reasoning_effort"), made.parse_options.start) == (
        OFF,
        None,
        Start.AFTER,
    )
