"""The example server, through the official client."""

import asyncio
import importlib.util
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import openai
import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as LoopbackServer
from tokenizers import Tokenizer

from draftgraph import TINY_DRAFTER, TINY_TARGET, Engine
from draftgraph.testing import VirtualDevices
from manual_support import each_version

SCRIPT = Path(__file__).parents[3] / "tools" / "examples" / "completions_server.py"
TOKENIZER = Tokenizer.from_file(str(TINY_TARGET / "tokenizer.json"))
ASK = {"model": "tiny", "prompt": "def __eq__(self, other):"}
LONG = ASK | {"max_tokens": 400, "temperature": 0, "stream": True}

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # what the client says of this route


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    target = shutil.copytree(TINY_TARGET, tmp_path_factory.mktemp("server") / "target")
    as_saved_by_training = Tokenizer.from_str(TOKENIZER.to_str())
    as_saved_by_training.enable_truncation(2)
    as_saved_by_training.enable_padding(length=64)
    as_saved_by_training.save(str(target / "tokenizer.json"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--virtual", "--devices", "0", "1", "--port", str(port)]
    command = [sys.executable, "-u", SCRIPT, target, TINY_DRAFTER, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert f"http://127.0.0.1:{port}" in server.stdout.readline()
            yield openai.OpenAI(
                base_url=f"http://127.0.0.1:{port}/v1",
                api_key="none",
                max_retries=0,
                timeout=120,
                http_client=openai.DefaultHttpxClient(trust_env=False),
            )
        finally:
            server.terminate()
        assert server.wait(60) == 0


def serve(scenario, **options):
    """Runs `scenario(http, engine, devices)` against a server in this process."""
    spec = importlib.util.spec_from_file_location("completions_server", SCRIPT)
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    devices = VirtualDevices()

    async def run(engine):
        app = await example.Server(engine, TOKENIZER).start()
        async with Client(LoopbackServer(app)) as http, asyncio.timeout(120):
            await scenario(http, engine, devices)

    with Engine(devices.group([0, 1]), TINY_TARGET, TINY_DRAFTER, max_context=512, **options) as e:
        asyncio.run(run(e))


async def until(condition):
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(0.02)


def test_greedy_completion_is_the_references(client, reference):
    count = 6
    prompt = next(each for each in reference if min(each["margins"][:count]) > 0.25)
    answer = client.completions.create(
        model="tiny", prompt=prompt["prompt_ids"], max_tokens=count, temperature=0, n=1, stop=None
    )
    assert answer.choices[0].text == TOKENIZER.decode(prompt["output_ids"][:count])
    assert answer.choices[0].finish_reason == "length"
    assert answer.usage.total_tokens == len(prompt["prompt_ids"]) + count
    assert abs(answer.created - time.time()) < 600


def test_streams_side_by_side_add_up_to_the_whole_answers(client):
    def both_ways(seed):
        ask = ASK | {"max_tokens": 24, "temperature": 3, "seed": seed}  # hot, for stray bytes
        chunks = list(client.completions.create(**ask, stream=True))
        assert len(chunks) > 1
        assert chunks[-1].usage.prompt_tokens == len(TOKENIZER.encode(ASK["prompt"]))
        assert [c.choices[0].finish_reason for c in chunks[:-1]] == [None] * (len(chunks) - 1)
        text = "".join(chunk.choices[0].text for chunk in chunks)
        assert text == client.completions.create(**ask).choices[0].text
        return text

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(both_ways, range(4)))) == 4


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n": 2}, "does not implement n"),
        ({"stop": ["\n"], "logprobs": 0}, "does not implement logprobs, stop"),
        ({"prompt": ["a", "b"]}, "does not implement a list of prompts"),
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": None}, "prompt is missing"),
        ({"max_tokens": 10**6}, "max_tokens can be at most"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"top_p": 0}, "top_p must be above 0"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(client, change, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.completions.create(**ASK | change, stream=stream)


def test_large_body_is_refused(client):
    with pytest.raises(openai.APIStatusError) as refused:
        client.completions.create(**ASK | {"prompt": "a" * (1 << 20)})
    assert refused.value.status_code == 413
    assert refused.value.body == {
        "message": "the body is over 1048576 bytes",
        "type": "invalid_input",
    }


def test_malformed_bodies_are_refused():
    async def scenario(http, *_):
        headers = {"Content-Type": "application/json"}
        for body in (b"{", b"[]", b"\xff", b"[" * 100_000, b'{"model":"","prompt":"\\ud800"}'):
            answer = await http.post("/v1/completions", data=body, headers=headers)
            assert answer.status == 400
        assert (await http.post("/v1/completions", data='{"model":"","prompt":"a"}')).status == 400
        assert (await http.get("/health")).status == 200

    serve(scenario)


def test_full_queue_is_a_429_and_clients_that_leave_are_cancelled():
    async def scenario(http, engine, _):
        running = await http.post("/v1/completions", json=LONG)
        waiting = asyncio.create_task(http.post("/v1/completions", json=LONG))
        await until(lambda: engine.stats().waiting == 1)
        assert (await http.post("/v1/completions", json=LONG)).status == 429
        waiting.cancel()
        running.close()
        await until(lambda: engine.stats().cancelled == 2)
        assert engine.kv_blocks().device.held == 0

    serve(scenario, max_batch=1, max_waiting=1)


@pytest.mark.parametrize("busy", [False, True])
def test_health_fails_when_a_rank_does(busy):
    async def scenario(http: aiohttp.ClientSession, _, devices):
        assert (await http.get("/health")).status == 200
        stream = await http.post("/v1/completions", json=LONG) if busy else None
        await asyncio.to_thread(devices.kill, 1)
        if stream:
            assert '"error"' in (await stream.text()).split("data: ")[-1]
        while (health := await http.get("/health")).status == 200:
            await asyncio.sleep(0.1)
        assert health.status == 503
        assert "rank 1" in await health.text()
        assert (await http.post("/v1/completions", json=ASK)).status == 503

    serve(scenario)


@each_version("engine: An example server", "python")
def test_the_manuals_client_prints_a_completion(code, client, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    exec(code.replace("http://127.0.0.1:8000/v1", str(client.base_url)), {})
    assert capsys.readouterr().out.strip()
