"""soak_vllm.py METHOD [SETTINGS]: on a GPU, serves 2,000 requests in vLLM with its graphs on.

SETTINGS is a JSON object of arguments for vLLM, whose `speculative_config` is added to ours.
"""

import json
import os
import random
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from draftgraph import TINY_DRAFTER, TINY_TARGET

DATA = Path(__file__).parents[1] / "data"
REFERENCE = json.loads((DATA / "tiny-dspark-expected.json").read_text())["prompts"]
REQUESTS = 2000
MARGIN = 0.25  # within which bf16 may choose another token than fp32 does


def start(method, settings):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that the faults can be read
    from vllm import LLM

    drafter = TINY_DRAFTER if method == "dspark" else DATA / f"tiny-{method}"
    ours = {"method": "draftgraph", "model": str(drafter)} | settings.pop("speculative_config", {})
    return LLM(str(TINY_TARGET), speculative_config=ours, disable_log_stats=False, **settings)


def serve(llm, requests, cancelled=0.0):
    """Takes prompts with their settings, in bursts. Returns the last output of each."""
    from vllm import SamplingParams

    engine, waiting, running, outputs = llm.llm_engine, list(enumerate(requests)), set(), {}
    doomed = {str(i): random.randrange(30) for i, _ in waiting if random.random() < cancelled}
    while waiting or running:
        for _ in range(min(len(waiting), random.choices([0, 3, 700], [60, 39, 1])[0])):
            index, (prompt, settings) = waiting.pop()
            sampling = SamplingParams(ignore_eos=True, **settings)
            engine.add_request(str(index), {"prompt_token_ids": prompt}, sampling)
            running.add(str(index))
        for output in engine.step() if running else ():
            outputs[int(output.request_id)] = list(output.outputs[0].token_ids)
            running -= {output.request_id} if output.finished else set()
        for name in running & doomed.keys():
            doomed[name] -= 1
            if doomed[name] < 0:
                engine.abort_request([name])
                running.remove(name)
    return [outputs.get(index, []) for index in range(len(requests))]


def random_request():
    reference = random.choice(REFERENCE)
    text = (reference["prompt_ids"] + reference["output_ids"]) * 3
    settings = {"temperature": random.choice([0, 0, 0.7, 1]), "max_tokens": random.randint(1, 200)}
    return text[: random.randint(1, len(text))], settings


def worst_shortfall(requests, outputs):
    """How far any greedy token's logit lies below the best, in transformers' fp32."""
    model = AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32).cuda()
    worst = 0
    for (prompt, settings), output in zip(requests, outputs, strict=True):
        if output and settings["temperature"] == 0:
            text = torch.tensor([prompt + output], device="cuda")
            logits = model(text).logits[0, len(prompt) - 1 : -1]
            chosen = logits.gather(1, text[0, len(prompt) :, None])[:, 0]
            worst = max(worst, float((logits.amax(1) - chosen).max()))
    return worst


def counters(llm):
    return {one.name[len("vllm:") :]: getattr(one, "value", None) for one in llm.get_metrics()}


@torch.no_grad()
def main(method, settings="{}"):
    random.seed(0)
    llm = start(method, json.loads(settings))
    requests = [(one["prompt_ids"], {"temperature": 0, "max_tokens": 64}) for one in REFERENCE]
    outputs = serve(llm, requests)
    counts = counters(llm)
    length = 1 + counts["spec_decode_num_accepted_tokens"] / counts["spec_decode_num_drafts"]
    equal = sum(output == one["output_ids"] for output, one in zip(outputs, REFERENCE, strict=True))
    crowd = [random_request() for _ in range(REQUESTS)]
    served = serve(llm, crowd, cancelled=1 / 6)
    worker = llm.llm_engine.engine_core.engine_core.model_executor.driver_worker.worker
    torch.cuda.synchronize()
    report = {
        "equal_to_the_references": equal,
        "accepted_length": round(length, 3),
        "cut_short": sum(len(o) < s["max_tokens"] for o, (_, s) in zip(served, crowd, strict=True)),
        "preemptions": counters(llm)["num_preemptions"],
        "faults": worker.model_runner.speculator.monitor.faults(),
        "worst_shortfall": worst_shortfall(requests + crowd, outputs + served),
    }
    print("soak:", method, settings, json.dumps(report), flush=True)
    return bool(report["faults"]) or report["worst_shortfall"] > MARGIN


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
