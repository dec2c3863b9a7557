"""Drafts for a transformers model. Usage: transformers_target.py TARGET DRAFTER PROMPT..."""

import inspect
import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import draftgraph.torch
from draftgraph import Batch, Drafter, DraftFault, Tensor, Verifier

NEW_TOKENS = 64
target_folder, drafter_folder, *prompts = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
dtype = torch.bfloat16 if device == "cuda" else torch.float32  # the drafter's

torch.set_grad_enabled(False)
tokenizer = AutoTokenizer.from_pretrained(target_folder)
model = AutoModelForCausalLM.from_pretrained(target_folder, dtype=torch.float32).to(device)
end, repetition = model.generation_config.eos_token_id, model.generation_config.repetition_penalty
stops = torch.tensor([] if end is None else end, device=device)
# transformers renamed this argument, and a model ignores a name that it does not know.
arguments = inspect.signature(model.forward).parameters
cache_name = "cache" if "cache" in arguments else "past_key_values"
rank = draftgraph.torch.join(device)
drafter = Drafter(rank, drafter_folder, target=target_folder, dtype=dtype, slots=1)
if model.config.num_hidden_layers - 1 in drafter.spec.taps:
    sys.exit("hidden_states has the last layer's output only after the final norm")
verifier = Verifier(rank, drafter.spec.vocabulary, drafter.spec.drafts, max_batch=1)
# Views, which show the results of every later call.
drafts = torch.from_dlpack(drafter.outputs.tokens)
faults = [torch.from_dlpack(each.faults) for each in (drafter.outputs, verifier.outputs)]
verified, counts = map(torch.from_dlpack, (verifier.outputs.tokens, verifier.outputs.counts))
slot, penalty = (torch.tensor([one], device=device) for one in (0, float(repetition or 1)))


def run_target(tokens: torch.Tensor, cache: DynamicCache) -> tuple[torch.Tensor, Tensor | None]:
    result = model(tokens, output_hidden_states=True, **{cache_name: cache})
    taps = [result.hidden_states[layer + 1] for layer in drafter.spec.taps]
    return result.logits, torch.cat(taps, -1).to(dtype) if taps else None


def batch_of(tokens: torch.Tensor) -> Batch:
    position = torch.tensor([tokens.shape[1] - 1], device=device)
    return Batch(slot, position, tokens[:, -1], repetition_penalties=penalty, history=tokens)


def speculate(prompt: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
    """The prompt with its continuation, and how many tokens each round gave."""
    cache, start, lengths = DynamicCache(config=model.config), prompt.shape[1], []
    logits, taps = run_target(prompt, cache)
    drafter.add(0)
    drafter.insert(taps, slot, torch.tensor([0], device=device), tokens=prompt)
    verifier.verify(batch_of(prompt), logits[:, -1:])
    tokens = torch.cat([prompt, verified[:, :1]], 1)
    while tokens.shape[1] < start + NEW_TOKENS and not torch.isin(tokens[0, start:], stops).any():
        drafter.draft(batch := batch_of(tokens))
        block = torch.cat([tokens[:, -1:], drafts], 1)
        logits, taps = run_target(block, cache)
        verifier.verify(batch, logits, drafter.outputs.proposal)
        drafter.insert(taps, slot, batch.positions, tokens=block, counts=counts)
        if fault := int(faults[0]) or int(faults[1]):
            sys.exit(f"the round has a fault: {DraftFault(fault).name}")
        lengths.append(int(counts))
        tokens = torch.cat([tokens, verified[:, : lengths[-1]]], 1)
        if rejected := drafter.spec.drafts + 1 - lengths[-1]:
            cache.crop(-rejected)
    drafter.release(0)
    ends = torch.isin(tokens[0, start:], stops).nonzero().flatten().tolist()
    return tokens[:, : start + min([NEW_TOKENS, *(place + 1 for place in ends)])], lengths


for text in prompts:
    prompt = tokenizer(text, return_tensors="pt").to(device)
    tokens, lengths = speculate(prompt.input_ids)
    plain = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    output = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :])
    print(json.dumps({"text": output, "same": tokens.equal(plain), "accepted_lengths": lengths}))
