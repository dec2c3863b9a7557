"""A scheduler with a prefix cache and preemption. It serves the same prompts three times.

Usage: torchrun --nproc-per-node 2 serve.py TARGET DRAFTER PROMPT... [--draft-ranks N]
"""

import argparse
import json
import os
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist
from tokenizers import Tokenizer
from worker import MAX_PAGES, PAGE, SLOTS, Worker

NEW_TOKENS = 64


@dataclass
class Request:
    prompt: list[int]
    output: list[int] = field(default_factory=list)
    accepted_lengths: list[int] = field(default_factory=list)
    cached: int = 0
    preemptions: int = 0
    pages: list[int] = field(default_factory=list)
    swapped: list[torch.Tensor] = field(default_factory=list)

    @property
    def position(self) -> int:
        return len(self.prompt) + len(self.output) - 1


class Scheduler:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.free = deque(range(1, len(worker.pools[0])))
        self.prefixes: dict[tuple[int, ...], int] = {}  # whole pages, which are never evicted

    def start(self, slot: int, request: Request) -> None:
        prompt = request.prompt
        prefixes = [tuple(prompt[:end]) for end in range(PAGE, len(prompt), PAGE)]
        shared = [self.prefixes[prefix] for prefix in prefixes if prefix in self.prefixes]
        needed = -(-(len(prompt) + NEW_TOKENS + self.worker.spec.drafts) // PAGE)
        request.pages = shared + [self.free.popleft() for _ in range(needed - len(shared))]
        request.cached = PAGE * len(shared)
        self.worker.admit(slot, request.pages, request.cached)
        for start in range(request.cached, len(prompt), PAGE):
            request.output = [self.worker.prefill(slot, start, prompt[start : start + PAGE])]
        self.prefixes.update(zip(prefixes, request.pages, strict=False))

    def stop(self, slot: int, request: Request) -> None:
        self.worker.release(slot)
        self.free.extend(sorted(set(request.pages) - set(self.prefixes.values())))

    def preempt(self, slot: int, request: Request) -> None:
        request.swapped = [pool[request.pages].cpu() for pool in self.worker.pools]
        request.preemptions += 1
        self.stop(slot, request)

    def resume(self, slot: int, request: Request) -> None:
        request.pages = [self.free.popleft() for _ in request.pages]
        for pool, swapped in zip(self.worker.pools, request.swapped, strict=True):
            pool[request.pages] = swapped.to(pool.device)
        self.worker.admit(slot, request.pages, request.position)

    def serve(self, requests: list[Request], preempt_every: int | None) -> None:
        waiting, running = deque(requests), dict[int, Request]()
        for round_number in count(1):
            while waiting and (slots := set(range(SLOTS)) - set(running)):
                slot, request = min(slots), waiting.popleft()
                (self.resume if request.output else self.start)(slot, request)
                running[slot] = request
            if not running:
                return
            plan = [(slot, each.position, each.output[-1]) for slot, each in running.items()]
            for slot, tokens in zip(list(running), self.worker.decode(plan), strict=True):
                running[slot].output += tokens
                running[slot].accepted_lengths.append(len(tokens))
                if len(running[slot].output) >= NEW_TOKENS:
                    self.stop(slot, running.pop(slot))
            if running and preempt_every and round_number % preempt_every == 0:
                slot = next(iter(running))
                waiting.append(running.pop(slot))
                self.preempt(slot, waiting[-1])


def main(target: Path, drafter: Path, prompts: list[str], draft_ranks: int | None) -> None:
    tokenizer = Tokenizer.from_file(str(target / "tokenizer.json"))
    encoded = [tokenizer.encode(prompt).ids for prompt in prompts]
    if not all(0 < len(ids) <= (MAX_PAGES - 1) * PAGE - NEW_TOKENS for ids in encoded):
        raise SystemExit("a prompt is empty, or too long for MAX_PAGES")
    device = torch.device("cpu")
    if gpus := torch.cuda.device_count():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())
        if gpus < int(os.environ["LOCAL_WORLD_SIZE"]):  # NCCL shares a card only between "machines"
            os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group("nccl" if gpus else "gloo")
    scheduler = Scheduler(Worker(target, drafter, device, draft_ranks or dist.get_world_size()))
    for name, preempt_every in ("cold", None), ("cached", None), ("preempted", 3):
        requests = [Request(ids) for ids in encoded]
        scheduler.serve(requests, preempt_every)
        for each in requests if dist.get_rank() == 0 else []:
            shown = {key: vars(each)[key] for key in ("accepted_lengths", "cached", "preemptions")}
            text = tokenizer.decode(each.output[:NEW_TOKENS], skip_special_tokens=False)
            print(json.dumps({"pass": name, "text": text, **shown}), flush=True)
    del scheduler  # NCCL waits for ever for a graph that still holds its communicator
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("target", type=Path)
    parser.add_argument("drafter", type=Path)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--draft-ranks", type=int, help="how many ranks draft; default: all")
    main(**vars(parser.parse_args()))
