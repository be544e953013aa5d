"""A search for a process of its own, with everything that it needs imported."""

import asyncio
import gc
import os
from importlib import import_module

import psutil

from agonalpha.journal.context import NodeContext
from roles.llm.backends.http import _certificates
from roles.llm.backends.service import _library
from roles.llm.tools import Toolbox
from tests.roles.llm.provider import KEY, model_search

_library(False)
_certificates()
for name in ("genai_prices.data", "openai.resources.chat", "openai.lib.streaming.chat"):
    import_module(name)
gc.freeze()


def serve(folder, role, *, die_after_a_call=False, tool_log=None, **options):
    os.environ["TEST_MODEL_KEY"] = KEY
    call = NodeContext.call

    async def call_and_die(self, name, request, effect):
        made = []
        reply = await call(self, name, request, lambda: made.append(name) or effect())
        if made:
            psutil.Process().kill()
        return reply

    if tool_log:
        _die_between_tool_calls(tool_log)
    if die_after_a_call:
        NodeContext.call = call_and_die
    asyncio.run(model_search(folder, role, **options))


def _die_between_tool_calls(log):
    run, made = Toolbox.run, []

    async def run_one_and_die(self, call):
        if made:
            psutil.Process().kill()
        made.append(call)
        with log.open("a", encoding="utf-8") as file:
            file.write(f"{call.tool} {call.items[0]}\n")
        return await run(self, call)

    Toolbox.run = run_one_and_die
