"""The turn that is remembered is the one that the client was given, also where the fast path wrote it."""

import pytest

from sidecar.apis.native import NATIVE
from sidecar.exchange.recorder import TurnRecorder
from sidecar.planner.history.lineage import Turn
from tests.exchange.test_fast_path import CALL_FRAMES
from tests.planner.planning import TOOLS, plan
from tests.reply.wire import parsed_stream, stream


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_a_long_calls_arguments_are_remembered_as_arguments(tool_choice):
    planned, turns = plan(tools=TOOLS, stream=True, tool_choice=tool_choice), []
    encoder = NATIVE.encoder(planned, planned.parse_options, streamed=True)
    recorder = TurnRecorder(encoder, lambda *remembered: turns.append(remembered))
    reply = parsed_stream(recorder, planned.parse_options, 10**6, retry=None, fast_path=True)
    opens, closes = CALL_FRAMES[0]
    reply.feed(stream("So", " far", " so", "</think>", opens, '{"city": "', "Far", " far", " away", '"}', closes))
    assert turns == [(Turn("", [("get_weather", '{"city": "Far far away"}')]), "So far so")]
