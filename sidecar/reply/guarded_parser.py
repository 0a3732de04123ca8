"""A parser whose bugs cost a reply its parsing, and never its text."""

import logging
import traceback

from sidecar.formats import Content, Event, Parser, Start
from sidecar.planner import ParseOptions

log = logging.getLogger("sidecar.reply")


class GuardedParser:
    """After a failure, what the parser held and all later text come out as content, raw."""

    def __init__(self, parse_options: ParseOptions, start: Start, max_held: int, *, marks_bad_calls: bool) -> None:
        self.failed = False
        self.parser = Parser(
            parse_options.syntax,
            start,
            parse_options.tools,
            first_index=parse_options.first_index,
            incremental=parse_options.incremental,
            streamed_tools=parse_options.streamed_tools,
            max_held=max_held,
            continues=parse_options.continues,
            exact_answer=parse_options.exact_answer,
            mends=parse_options.mends,
            json_answer=parse_options.json_answer,
            drops_closers=parse_options.resumes and not parse_options.json_answer,
            marks_bad_calls=marks_bad_calls,
            under_grammar=parse_options.under_grammar,
        )

    def feed(self, text: str) -> list[Event]:
        if self.failed:
            return [Content(text)]
        try:
            return self.parser.feed(text)
        except Exception as fault:
            return self._give_up(fault, text)

    def finish(self, cut: bool) -> list[Event]:
        if self.failed:
            return []
        try:
            return self.parser.finish(cut)
        except Exception as fault:
            return self._give_up(fault, "")

    def _give_up(self, fault: Exception, text: str) -> list[Event]:
        where = "".join(traceback.format_tb(fault.__traceback__))  # the exception's own message may quote the reply
        log.error("the parser failed with %s; this reply's text goes through raw\n%s", type(fault).__name__, where)
        self.failed = True
        held = self.parser.held()
        if not held.endswith(text):
            held += text
        return [Content(held)] if held else []
