"""A real model behind llama.cpp's server completes nodes. It proves the plumbing, not the quality of a search.

Run by `make test-llm`, outside the default suite. AGONALPHA_LLAMA_SERVER names the server if it is not on the PATH.
AGONALPHA_GGUF names the model's file; without it, SmolLM2-135M is fetched from Hugging Face and converted.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from agonalpha import open_run
from tests.roles.llm.provider import calls
from tests.support.commands import command_json, launch, wait_until

NODES = 2


@pytest.fixture
def weights(request):
    if named := os.environ.get("AGONALPHA_GGUF"):
        return named
    file = request.config.cache.mkdir("models") / "smollm2-135m.gguf"
    if not file.exists():
        try:
            converter = request.getfixturevalue("shared") / "tools" / "to_gguf.py"
        except pytest.skip.Exception:
            pytest.fail("Set AGONALPHA_GGUF to the file of any chat model, such as SmolLM2-135M-Instruct.", False)
        from huggingface_hub import snapshot_download

        parts = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=parts)
        subprocess.run([sys.executable, converter, folder, file.with_suffix(".part")], check=True)
        file.with_suffix(".part").rename(file)
    return file


@pytest.fixture
def program():
    found = shutil.which(os.environ.get("AGONALPHA_LLAMA_SERVER", "llama-server"))
    return found or pytest.fail("Install llama.cpp, or set AGONALPHA_LLAMA_SERVER to its llama-server.", False)


@pytest.fixture
def server(program, weights, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -np 1 -t 1 -fa on --seed 1".split()

    def ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    with (tmp_path / "server.log").open("wb") as log:
        process = subprocess.Popen([program, "-m", weights, *options], stdout=log, stderr=log)
        try:
            wait_until(ready, process)
            yield process, f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
            process.wait()


def test_a_small_local_model_proposes_and_reviews(server, tmp_path):
    process, url = server
    role = {"model": "local", "base_url": url, "context_tokens": 4096, "max_tokens": 1400}
    config = {"run": "run", "workers": 1, "budget": {"nodes": NODES}, "tournament": {"candidates": 2}}
    file, folder = tmp_path / "search.yaml", tmp_path / "run"
    file.write_text(json.dumps(config | {"proposer": role, "reviewer": role}), encoding="utf-8")
    assert command_json("check", file, "--ping")["ok"]
    search = launch("serve", file, "--no-web", "--json")
    out, err = search.communicate()
    assert search.returncode == 0, err
    print(json.dumps(json.loads(out)["spend"], indent=1))
    with open_run(folder) as run:
        artifacts = [run.artifact(node) for node in range(1, NODES + 1)]
    assert any(each.report.winner and each.review.reviewer == "local" for each in artifacts)
    for call in (call for each in artifacts for call in calls(folder, each.report.node)):
        usage, bound = call.reply.usage, call.request.bound
        print(
            call.name,
            call.reply.finish,
            usage.input_tokens,
            "of",
            bound.input_tokens,
            "in,",
            usage.output_tokens,
            "out",
        )
        assert usage.input_tokens <= bound.input_tokens
        assert usage.output_tokens <= bound.output_tokens
    process.kill()
    assert command_json("replay", folder, "--execute")["executed"] == NODES
