"""A short run of each fuzzer, so that `make fuzz` keeps working, and proof that a campaign finds and shrinks."""

import pytest

from sidecar.errors import RequestError
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules
from tests.fuzz import campaign
from tests.fuzz.__main__ import TARGETS
from tests.fuzz.translators import Setup
from tests.planner.planning import BARE

_IN_A_TURN = '{"messages":[{"role":"assistant","content":[%s]}]}'


@pytest.mark.parametrize("name", TARGETS)
def test_a_short_run_finds_nothing(name):
    report = campaign.Report()

    campaign.run(TARGETS[name](), 300, 0, report)

    assert report.findings == {}
    assert len(report.outcomes) >= 2  # some inputs get past the first check


class FailsOnPair:
    def case(self, chance):
        return campaign.Case(None, "".join(chance.choices("abc", k=20)))

    def check(self, case):
        assert "ab" not in case.text
        return "fine"


def test_findings_of_one_place_are_one_small_input():
    report = campaign.Report()

    campaign.run(FailsOnPair(), 50, 0, report)

    (finding,) = report.findings.values()
    assert finding.case.text == "ab"
    assert finding.count == 50 - report.outcomes["fine"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("responses", '{"input":[{"role":"user","content":[{"type":"input_file","\udc80":1}]}]}'),
        ("responses", '{"input":[{"role":"user","content":[{"type":"input_image","\udc80":1}]}]}'),
        ("messages", _IN_A_TURN % '{"type":"tool_use","name":"f","input":{"a":"\udc80"}}'),
        ("messages", _IN_A_TURN % '{"type":"search_result","source":"\udc80"}'),
        ("messages", _IN_A_TURN % f'{{"type":"search_result","source":{"9" * 5000}}}'),
    ],
    ids=["file", "image", "call", "source", "long number"],
)
def test_a_value_that_cannot_be_read_is_refused(name, text):
    assert TARGETS[name]().check(campaign.Case(Setup(engine=0, respelled=False), text)) == "refused"


def test_a_chat_whose_tools_are_not_utf8_is_refused():
    tools = b'[{"type":"function","function":{"name":"f","parameters":{"\x80":1}}}]'
    body = b'{"model":"kimi-k2.6","messages":[{"role":"user","content":"Hi"}],"tools":%b}' % tools

    with pytest.raises(RequestError, match="UTF-8"):
        plan_request(CHAT, body, parse_rules({}), BARE)
