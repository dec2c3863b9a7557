"""Starts the real servers as an operator would, on loopback, and talks to them over HTTP."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import openai

import draftgraph

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
DATA = HERE.parent / "data"
TARGET = draftgraph.TINY_TARGET
DRAFTERS = {
    "dspark": draftgraph.TINY_DRAFTER,
    "dflash": DATA / "tiny-dflash",
    "eagle3": DATA / "tiny-eagle3",
}
# The references' rounds and accepted drafts for 64 tokens, less the rounds anchored at the last.
COUNTS = {"dspark": (178, 339), "dflash": (208, 305), "eagle3": (194, 324)}
REFERENCE = json.loads((DATA / "tiny-dspark-expected.json").read_text())["prompts"]
PROMPTS = [prompt["prompt_ids"] for prompt in REFERENCE]
OUTPUTS = [prompt["output_ids"] for prompt in REFERENCE]

_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or else each of a server's processes compiles PyTorch anew
    "SGLANG_USE_CPU_ENGINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TRITON_INTERPRET": "1",
    "VLLM_NO_USAGE_STATS": "1",
    # Without these they find their address by aiming a socket at a public one.
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
}
_ENTRY_POINTS_FOR_A_CPU = {
    "vllm": ("vllm.platform_plugins", "cpu_entry:find_platform"),
    "sglang": ("sglang.srt.plugins", "cpu_hooks:register"),
}
_START_SECONDS = 600
# A server binds its port late. These are below those that the kernel hands to its ranks meanwhile,
# and each of pytest's workers has its own.
_PORTS = itertools.count(10_000 + os.getpid() % 200 * 100)


class Refused(Exception):  # noqa: N818
    """The server ended before it was ready. The text is its log."""


def python_of(server):
    return Path(os.environ["DRAFTGRAPH_SERVERS"]) / server / "bin" / "python"


def environment_of(server, folder):
    """In `folder`, the built package gets the entry points that its wheel would have."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    group, target = _ENTRY_POINTS_FOR_A_CPU[server]
    groups.setdefault(group, {})["on_cpu"] = target
    metadata = folder / "draftgraph-0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: draftgraph\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    paths = [folder, HERE / "on_cpu" / server, Path(draftgraph.__file__).parents[1]]
    ours = {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    return os.environ | _ENVIRONMENT | ours


def _free_port():
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _flags(settings):
    for name, value in settings.items():
        yield f"--{name.replace('_', '-')}"
        if value is not True:
            yield json.dumps(value, default=str) if isinstance(value, dict) else str(value)


class Server:
    name = None

    def __init__(self, folder, command, settings, environment):
        port = _free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)
        self._log = folder / f"{self.name}-{port}.log"
        settings |= {"host": "127.0.0.1", "port": port, "served_model_name": "target"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [python_of(self.name), *map(str, command), *_flags(settings)],
                env=environment_of(self.name, folder) | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self):
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise Refused(self.log)
            time.sleep(0.5)
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        if any(error):
            sys.stderr.write(self.log[-20_000:])

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def said(self):
        """Our own lines of the log."""
        return [
            line.partition("] draftgraph: ")[2]
            for line in self.log.splitlines()
            if "] draftgraph: " in line and "drafter with" not in line
        ]

    def processes(self):
        listed = subprocess.check_output(["ps", "-o", "pid=,args=", "-s", str(self.process.pid)])
        pairs = (line.split(maxsplit=1) for line in listed.decode().splitlines())
        return {int(pid): name for pid, name in pairs}

    def has_loaded_draftgraph(self):
        maps = (Path(f"/proc/{pid}/maps").read_text() for pid in self.processes())
        return any("draftgraph/_native" in text for text in maps)

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Content-Type": "application/json"})
        with urlopen(request, timeout=_START_SECONDS) as reply:
            return reply.read().decode()

    def is_healthy(self):
        try:
            self.ask("/health")
        except (HTTPError, URLError, ConnectionError):
            return False
        return True

    def metric(self, name):
        lines = (line for line in self.ask("/metrics").splitlines() if line.startswith(name + "{"))
        return sum(float(line.rpartition(" ")[2]) for line in lines)

    def complete(self, prompt, max_tokens=24, temperature=0, extra=None, **fields):
        """Through the `openai` client."""
        return self.client.completions.create(
            model="target",
            prompt=prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            extra_body=extra,
            **fields,
        ).choices[0]

    def side_by_side(self, call, cases):
        with ThreadPoolExecutor(len(cases)) as threads:
            return list(threads.map(call, cases))


class Vllm(Server):
    name = "vllm"

    def __init__(self, folder, drafter, *, target=TARGET, draft=(), environment=(), **settings):
        defaults = {
            "dtype": "float32",
            "enforce_eager": True,
            "kv_cache_memory_bytes": 32 << 20,
            "max_model_len": 512,
            "max_num_seqs": 8,
        }
        if drafter is not None:  # our graphs run on the CPU model, though vLLM's cannot
            ours = {"method": "draftgraph", "model": drafter, "enforce_eager": False}
            defaults["speculative_config"] = ours | dict(draft)
        command = ["-m", "vllm.entrypoints.cli.main", "serve", target]
        super().__init__(folder, command, defaults | settings, dict(environment))

    def generate(self, prompts=PROMPTS, max_tokens=64, **sampling):
        """The outputs, and how many rounds, accepted drafts and cached tokens they had."""
        names = ["spec_decode_num_drafts", "spec_decode_num_accepted_tokens", "prefix_cache_hits"]
        before = [self.metric(f"vllm:{name}_total") for name in names]
        body = {"model": "target", "prompt": prompts, "max_tokens": max_tokens, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True} | sampling
        choices = json.loads(self.ask("/v1/completions", body))["choices"]
        after = [self.metric(f"vllm:{name}_total") for name in names]
        counts = (now - then for now, then in zip(after, before, strict=True))
        return [choice["token_ids"] for choice in choices], *counts

    def preemptions(self):
        return self.metric("vllm:num_preemptions_total")


class Sglang(Server):
    name = "sglang"

    def __init__(self, folder, drafter, *, target=TARGET, environment=(), **settings):
        defaults = {
            "attention_backend": "torch_native",
            "context_length": 512,
            "device": "cpu",
            "dtype": "float32",
            "max_total_tokens": 4096,
            "model_path": target,
            "sampling_backend": "pytorch",
        }
        if drafter is not None:
            defaults["speculative_algorithm"] = "DRAFTGRAPH"
            defaults["speculative_draft_model_path"] = drafter
        command = ["-m", "sglang.launch_server"]
        super().__init__(folder, command, defaults | settings, dict(environment))

    def generate(self, prompts=PROMPTS, max_tokens=64, **sampling):
        """The outputs, and how many rounds, accepted drafts and cached tokens they had."""
        settings = {"max_new_tokens": max_tokens, "temperature": 0, "ignore_eos": True} | sampling
        body = {"input_ids": prompts, "sampling_params": settings}
        self.replies = json.loads(self.ask("/generate", body))
        names = ["spec_verify_ct", "spec_num_correct_drafts", "cached_tokens"]
        counts = (sum(one["meta_info"].get(name, 0) for one in self.replies) for name in names)
        return [reply["output_ids"] for reply in self.replies], *counts

    def preemptions(self):
        """Of the last call."""
        return sum(reply["meta_info"]["num_retractions"] for reply in self.replies)
