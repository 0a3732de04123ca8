"""At a budget the closer always comes, as the template writes it, according to real xgrammar."""

import pytest

from sidecar.formats import Padding, Start
from sidecar.formats.tags import Cap, calls_tag, with_reasoning
from tests.formats.grammar import generates
from tests.formats.support import WEATHER, syntax_of
from tests.formats.tags.test_reasoning_tag import THINKERS, call, rests

PADDING = Padding("\n", "\n", "\n")
SPENT = "x" * 8


def capped(name, rest, **cap):
    return with_reasoning(
        syntax_of(name), rests(name)[rest], Start.INSIDE, optional=False, budget=Cap(8, PADDING, **cap)
    )


@pytest.mark.parametrize("name", THINKERS)
@pytest.mark.parametrize("rest", ["required", "auto"])
def test_a_spent_budget_is_closed_with_its_line_breaks_and_before_any_call(name, rest):
    syntax, tag = syntax_of(name), capped(name, rest)
    closer, after = syntax.reasoning.closer, "" if syntax.answer else "\n"

    assert generates(tag, f"{SPENT}\n{closer}{after}{call(name)}")
    assert not generates(tag, f"{SPENT}{closer}{after}{call(name)}")
    assert not generates(tag, SPENT + call(name))


def test_reasoning_that_ends_in_time_is_closed_as_the_model_likes():
    tag = capped("hermes", "auto", message="\n\nEnough.")
    assert generates(tag, "Hm.</think>Four.")
    assert generates(tag, "Hm." + call("hermes"))


def test_a_model_may_double_its_closer_but_not_think_again():
    tag = capped("hermes", "auto")
    assert generates(tag, "Hm.</think>\n</think>\nFour.")
    assert not generates(tag, "Hm.</think>\n<think>More.</think>Four.")


def test_the_message_comes_before_the_closer():
    tag = capped("hermes", "auto", message="\n\nEnough.")
    assert generates(tag, f"{SPENT}\n\nEnough.\n</think>\nFour.")
    assert not generates(tag, f"{SPENT}\n</think>\nFour.")


def test_a_closer_that_is_one_token_cannot_be_spelled_in_pieces():
    tag = capped("hermes", "auto", closer_token=ord("\x01"))
    assert generates(tag, f"{SPENT}\n\x01\nFour.")
    assert not generates(tag, f"{SPENT}\n</think>\nFour.")


def test_a_budget_of_nothing_closes_at_once():
    syntax = syntax_of("hermes")
    calls = calls_tag(syntax, [WEATHER], required=True, parallel=False)
    tag = with_reasoning(syntax, calls, Start.BEFORE, optional=False, budget=Cap(0, PADDING))
    assert generates(tag, "<think>\n</think>\n" + call("hermes"))
    assert not generates(tag, "<think>x\n</think>\n" + call("hermes"))
