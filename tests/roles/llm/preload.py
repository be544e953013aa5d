"""A search for a process of its own, with everything that it needs imported."""

import asyncio
import os

import psutil

from agonalpha.journal.context import NodeContext
from roles.llm.service import _library
from tests.roles.llm.provider import KEY, model_search

_library(False)


def serve(folder, role, *, die_after_a_call=False, **options):
    os.environ["TEST_MODEL_KEY"] = KEY
    call = NodeContext.call

    async def call_and_die(self, name, request, effect):
        made = []
        reply = await call(self, name, request, lambda: made.append(name) or effect())
        if made:
            psutil.Process().kill()
        return reply

    if die_after_a_call:
        NodeContext.call = call_and_die
    asyncio.run(model_search(folder, role, **options))
