"""A loopback server that speaks OpenAI's, Anthropic's and Ollama's formats, in front of a scripted model."""

import json
import random
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agonalpha import search
from agonalpha.store.reader import Reader
from tests.support.toy import ToySimulator

KEY = "sk-marker-7f3a9c51e2"
FORMATS = {"openai": "openai:gpt-4o", "anthropic": "anthropic:claude-sonnet-5-5", "compatible": "local-model"}
OTHER_FORMATS = {"ollama": "ollama:qwen3:8b", "openrouter": "openrouter:anthropic/claude-sonnet-4.5"}


@dataclass
class Heard:
    """One request."""

    anthropic: bool
    headers: dict
    body: dict
    instructions: str
    prompt: str
    billed: tuple = (0, 0)

    @property
    def task(self):
        task = self.prompt.rpartition("## Task\n")[2]
        starts = {"Give a": "propose", "Give one": "revise", "These": "repair", "Write": "explain", "Review": "review"}
        return next((name for start, name in starts.items() if task.startswith(start)), "confirm")


@dataclass
class Raw:
    """A reply other than a model's text."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Cut:
    text: str


HANG_UP = Raw(0)


def refusal(status, message, kind="invalid_request_error", **headers):
    return Raw(status, {"type": "error", "error": {"type": kind, "code": kind, "message": message}}, headers)


def sensible(heard):
    """The answer of a model that does as it is asked. It depends on the prompt alone."""
    luck = random.Random(heard.prompt)

    def fresh():
        return {"expression": f"ts_mean({luck.choice('abcd')}, {5 * luck.randint(1, 900)})"}

    if heard.task == "propose":
        count = int(re.search(r"and (\d+) candidates", heard.prompt)[1])
        return {"hypothesis": "Averages persist.", "candidates": [fresh() for _ in range(count)]}
    if heard.task in ("revise", "repair"):
        numbers = re.findall(r"^(\d+)\. ", heard.prompt, re.MULTILINE)
        return {"candidates": [{"number": int(number), **fresh()} for number in numbers]}
    if heard.task == "explain":
        return {"rationale": "It averages a field, for a Sharpe of {sharpe}.", "lessons": "Long windows did well."}
    return {"findings": []}


class Provider(ThreadingHTTPServer):
    """`script[task]` lists the next replies to that task. After them `model` answers. A reply may be a function."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.heard, self.script, self.model = [], {}, sensible
        self.usage, self.extra = {}, {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def role(self, wire="compatible", **keys):
        return {"model": (FORMATS | OTHER_FORMATS)[wire], "base_url": self.url, "api_key_env": "TEST_MODEL_KEY"} | keys

    def asked(self, task):
        return [heard for heard in self.heard if heard.task == task]

    def respond(self, heard):
        self.heard.append(heard)
        reply = (self.script.get(heard.task) or [self.model]).pop(0)
        reply = reply(heard) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        cut = isinstance(reply, Cut)
        text = reply.text if cut else reply if isinstance(reply, str) else json.dumps(reply)
        options = heard.body.get("options")
        limit = (
            options["num_predict"] if options else heard.body.get("max_tokens") or heard.body["max_completion_tokens"]
        )
        sent, got = heard.billed = len(heard.instructions + heard.prompt) // 4, limit if cut else len(text) // 4
        common = {"id": "1", "model": heard.body["model"]}
        if heard.anthropic:
            cached = len(heard.instructions) // 4
            usage = {"input_tokens": sent - cached, "cache_read_input_tokens": cached, "output_tokens": got}
            ending = {"stop_reason": "max_tokens" if cut else "end_turn", "usage": usage}
            message = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
            return Raw(200, common | message | ending)
        message = {"role": "assistant", "content": text}
        if options:
            counts = {"prompt_eval_count": sent, "eval_count": got, "done_reason": "length" if cut else "stop"}
            return Raw(200, common | {"message": message, "done": True} | counts)
        choices = [{"index": 0, "message": message, "finish_reason": "length" if cut else "stop"}]
        usage = {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got}
        return Raw(
            200,
            common
            | {"object": "chat.completion", "created": 1, "choices": choices, "usage": usage | self.usage}
            | self.extra,
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        anthropic = self.path.startswith("/v1/messages")
        assert anthropic or self.path in ("/v1/chat/completions", "/api/chat")
        parts = [body["system"]] if anthropic else []
        parts += [message["content"] for message in body["messages"]]
        texts = [part if isinstance(part, str) else "".join(block["text"] for block in part) for part in parts]
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.respond(Heard(anthropic, headers, body, *texts))
        if reply is HANG_UP:
            return
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode("utf-8")
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(content),
                **reply.headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


async def model_search(folder, proposer, simulator=None, *, nodes=1, candidates=2, **config):
    """A search on the toy simulator with configured roles."""
    config = {
        "run": folder,
        "workers": 1,
        "budget": {"nodes": nodes},
        "tournament": {"candidates": candidates},
    } | config
    return await search(config | {"proposer": proposer}, simulator=simulator or ToySimulator())


def calls(folder, node="0001"):
    reader = Reader(folder)
    try:
        return reader.calls(node)
    finally:
        reader.close()
