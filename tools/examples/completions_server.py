"""An OpenAI-compatible /v1/completions on loopback. An example to copy, not supported interface."""

import argparse
import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from tokenizers import Tokenizer

from draftgraph import Engine, Error, ErrorCode, Finish, Progress, RankGroup

DEFAULTS = {"max_tokens": 16, "temperature": 1, "top_p": 1, "seed": None, "stream": False}
PENALTIES = "repetition_penalty", "presence_penalty", "frequency_penalty"  # default: the target's
# Clients send these by habit. Any other value, like any other parameter, is refused.
NEUTRAL = {"n": 1, "best_of": 1, "echo": False}
REASONS = {None: None, Finish.LENGTH: "length", Finish.STOP_TOKEN: "stop"}
STATUSES = {ErrorCode.INVALID_INPUT: 400, ErrorCode.QUEUE_FULL: 429}


class Server:
    def __init__(self, engine: Engine, tokenizer: Tokenizer) -> None:
        self.engine, self.tokenizer = engine, tokenizer
        self.turn = asyncio.Lock()  # so that no handler blocks the loop while a step runs
        self.has_work = asyncio.Event()
        self.inboxes: dict[int, asyncio.Queue[Progress | Error]] = {}
        self.abandoned: list[int] = []
        self.failure: Error | None = None

    async def start(self) -> web.Application:
        self.driver = asyncio.create_task(self.drive())
        app = web.Application(client_max_size=1 << 20)
        app.add_routes([web.post("/v1/completions", self.answer), web.get("/health", self.health)])
        return app

    async def drive(self) -> None:
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.has_work.wait(), 1)
                async with self.turn:
                    while self.abandoned:
                        self.engine.cancel(self.abandoned.pop())
                    if self.engine.idle:
                        self.has_work.clear()
                        await asyncio.to_thread(self.engine.check)
                    for progress in await asyncio.to_thread(self.engine.step):
                        if inbox := self.inboxes.get(progress.request):
                            inbox.put_nowait(progress)
        except Exception as error:  # whatever it is, nobody may be left waiting
            self.failure = Error(f"the engine has failed: {error}", ErrorCode.DEVICE)
            for inbox in self.inboxes.values():
                inbox.put_nowait(self.failure)

    async def health(self, _: web.Request) -> web.Response:
        return refusal(self.failure) if self.failure else web.json_response({"status": "ok"})

    async def generate(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        prompt, model, streams = body.pop("prompt"), body.pop("model"), body.pop("stream")
        ids = self.tokenizer.encode(prompt).ids if isinstance(prompt, str) else prompt
        async with self.turn:
            if self.failure:
                raise self.failure
            number = self.engine.submit(ids, **body)
        self.inboxes[number] = asyncio.Queue()
        self.has_work.set()
        head = {"id": f"cmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        # Some tokenizers drop the space that a text starts with, so decoding starts in the prompt.
        tokens, sent, count, finish = ids[-4:], len(self.tokenizer.decode(ids[-4:])), 0, None
        try:
            while finish is None:
                if isinstance(progress := await self.inboxes[number].get(), Error):
                    raise progress
                if (finish := progress.finish) not in REASONS:
                    raise Error(f"the request ended as {finish}", ErrorCode.DEVICE)
                count += len(progress.tokens)
                tokens += progress.tokens[: -1 if finish is Finish.STOP_TOKEN else None]
                if finish or streams:
                    text = self.tokenizer.decode(tokens)[sent:]
                    text = text if finish else text.rstrip("\ufffd")  # half of a character
                    sent += len(text)
                    choice = {"index": 0, "text": text, "finish_reason": REASONS[finish]}
                    usage = {"prompt_tokens": len(ids), "completion_tokens": count}
                    usage["total_tokens"] = len(ids) + count
                    yield head | {"object": "text_completion", "choices": [choice], "usage": usage}
        finally:
            del self.inboxes[number]
            self.abandoned.append(number)  # which does nothing if it has finished

    async def answer(self, request: web.Request) -> web.StreamResponse:
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            body = await read_body(request)
            with suppress(ConnectionResetError):
                async with aclosing(self.generate(dict(body))) as chunks:
                    async for chunk in chunks:
                        if not body["stream"]:
                            return web.json_response(chunk)
                        await stream.prepare(request)  # only now, so that a refusal has its status
                        await stream.write(f"data: {json.dumps(chunk)}\n\n".encode())
                await stream.write(b"data: [DONE]\n\n")
        except web.HTTPRequestEntityTooLarge:
            return refusal(Error(f"the body is over {request.client_max_size} bytes"), 413)
        except Error as error:
            if not stream.prepared:
                return refusal(error)
            await stream.write(f"data: {refusal(error).text}\n\n".encode())
        return stream


def refusal(error: Error, status: int | None = None) -> web.Response:
    details = {"message": str(error), "type": error.code.name.lower()}
    return web.json_response({"error": details}, status=status or STATUSES.get(error.code, 503))


async def read_body(request: web.Request) -> dict[str, Any]:
    if request.content_type != "application/json":  # a web page could send another unasked
        raise Error("Content-Type must be application/json")
    try:
        given = json.loads(await request.read())
        json.dumps(given, ensure_ascii=False).encode()  # which refuses half of a surrogate pair
        body = {key: value for key, value in given.items() if value not in (None, NEUTRAL.get(key))}
    except (ValueError, RecursionError, AttributeError) as error:
        raise Error(f"the body must be a JSON object: {error}") from error
    if unknown := body.keys() - {"model", "prompt", *DEFAULTS, *PENALTIES}:
        raise Error(f"this server does not implement {', '.join(sorted(unknown))}")
    kinds: dict[str, Any] = {"model": str, "prompt": (str, list), "stream": bool}
    body = DEFAULTS | body
    if wrong := [key for key, kind in kinds.items() if not isinstance(body.get(key), kind)]:
        raise Error(f"{wrong[0]} is missing, or has the wrong type")
    if isinstance(prompts := body["prompt"], list) and any(isinstance(p, str) for p in prompts):
        raise Error("this server does not implement a list of prompts")
    return body


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="a folder, with its tokenizer.json")
    parser.add_argument("drafter", nargs="?", help="a folder, or ngram")
    parser.add_argument("--devices", type=int, nargs="+", default=[0], help="one for each rank")
    parser.add_argument("--virtual", action="store_true", help="run on the CPU model")
    parser.add_argument("--port", type=int, default=8000)
    flags = parser.parse_args()
    try:
        words = Tokenizer.from_str((flags.target / "tokenizer.json").read_text("utf-8-sig"))
        words.no_truncation()
        words.no_padding()
        ranks = RankGroup(flags.devices, virtual=flags.virtual)
        with Engine(ranks, flags.target, flags.drafter, max_batch=64, max_waiting=256) as loaded:
            app = Server(loaded, words).start()
            web.run_app(app, host="127.0.0.1", port=flags.port, handler_cancellation=True)
    except (Error, OSError) as error:
        parser.exit(1, f"error: {error}\n")
