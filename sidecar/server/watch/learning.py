"""Learns the served model's format beside the probe, once for each template that the engine comes up with."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from sidecar.engines import Engine
from sidecar.engines.client import ProbeClient
from sidecar.engines.probe import learn_format
from sidecar.errors import EngineError
from sidecar.learn import Learned
from sidecar.profile import describe_learning, generation_prompt, profile_for, wants_learning
from sidecar.rules import RuleSet
from sidecar.server.report.log import log_fault

log = logging.getLogger("sidecar.engine")

WAIT_SECONDS = 10.0  # for a format, by requests to a model that has none
RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30.0
TRIES_AFTER_A_500 = 3


class FormatLearning:
    """What always holds:

    - At most one task runs. `_task` is of the template that was last given to `carry_over`, and stays once it is done.
    - What was learned holds, also while it is learned again, until the template is seen to have changed.
    """

    def __init__(
        self,
        rules: Callable[[], RuleSet],
        connect: Callable[[], AbstractAsyncContextManager[ProbeClient]],
        start: Callable[[Coroutine[None, None, None]], asyncio.Task[None]],
        publish: Callable[[Learned], Engine],
    ) -> None:
        """`publish` puts a result among the engine's facts, and returns those."""
        self._rules = rules
        self._connect = connect
        self._start = start
        self._publish = publish
        self._template: object = None
        self._learned: Learned | None = None
        self._task: asyncio.Task[None] | None = None

    def carry_over(self, engine: Engine) -> Engine:
        """A new probe's facts, with what was learned from the same template."""
        if _template_of(engine) != self._template:
            self.restart()
            self._template, self._learned = _template_of(engine), None
        return replace(engine, learned=self._learned)

    def restart(self) -> None:
        """The engine may come back with another template, so the next `begin` learns again."""
        if self._task is not None:
            self._task.cancel()
        self._task = None

    def begin(self, engine: Engine) -> None:
        """Unless it has begun, or the rules leave nothing to learn."""
        if self._task is None and wants_learning(self._rules(), engine):
            self._task = self._start(self._learn_until_sure(engine))

    async def wait_if_unknown(self, engine: Engine) -> None:
        is_known = any(profile_for(model, self._rules(), engine).has_format for model in engine.models)
        if self._task is not None and not is_known:
            await asyncio.wait([self._task], timeout=WAIT_SECONDS)

    async def _learn_until_sure(self, engine: Engine) -> None:
        """A rendering that is missing could hide a part of the format, but a template's refusal may be a 500 too."""
        tries, pause = 0, RETRY_SECONDS
        while True:
            tries += 1
            try:
                async with self._connect() as client:
                    learned = await learn_format(client, engine)
            except EngineError as error:
                if self._learned is None:
                    self._take(Learned(f"learning will be repeated: {error}"))
            except Exception as fault:
                log_fault(log, "learning the format failed", fault)
                self._take(Learned("learning failed; see the sidecar's log"))
                return
            else:
                if client.failed_route is None or tries >= TRIES_AFTER_A_500:
                    self._take(learned)
                    return
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _take(self, learned: Learned) -> None:
        self._learned = learned
        engine = self._publish(learned)
        for position, model in enumerate(engine.models):
            profile = profile_for(model, self._rules(), engine)
            if position == 0 or profile.overrules_name:
                level = logging.WARNING if profile.overrules_name else logging.INFO
                log.log(level, "learned from the template of %r: %s", model, describe_learning(profile))


def _template_of(engine: Engine) -> object:
    """What changes with the template, short of a restart. Whole prompts would also change with the date."""
    endings = [generation_prompt(prompt) for prompt in engine.prompts.values()]
    return engine.kind, engine.version, next(iter(engine.roots.values()), None), endings
