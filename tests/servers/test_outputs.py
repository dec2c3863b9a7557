"""With any drafter, a server's greedy output is its own. The references are transformers'."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from live_servers import COUNTS, DRAFTERS, OUTPUTS, PROMPTS, TARGET, Sglang, Vllm


def expect_the_references(server, method):
    assert server.generate() == (OUTPUTS, *COUNTS[method], 0)
    *warm, cached = server.generate()
    assert warm == [OUTPUTS, *COUNTS[method]]
    assert cached > sum(map(len, PROMPTS)) / 2
    assert "fault" not in "".join(server.said())


@pytest.mark.parametrize("method", DRAFTERS)
def test_outputs_and_counts_with_and_without_prefix_hits(kind, method, tmp_path):
    with kind(tmp_path, DRAFTERS[method]) as server:
        expect_the_references(server, method)


@pytest.mark.parametrize("method", DRAFTERS)
def test_the_same_in_vllm_at_two_ranks(method, tmp_path):
    with Vllm(tmp_path, DRAFTERS[method], tensor_parallel_size=2) as server:
        expect_the_references(server, method)


@pytest.mark.parametrize("method", DRAFTERS)
def test_chunked_prefill_and_preemption(kind, method, tmp_path):
    tight = {
        Vllm: {"max_num_batched_tokens": 40, "num_gpu_blocks_override": 18},
        Sglang: {
            "chunked_prefill_size": 32,
            "environment": {"SGLANG_TEST_RETRACT": "1", "SGLANG_TEST_RETRACT_INTERVAL": "5"},
            "page_size": 16 if method == "dspark" else 1,
        },
    }
    with kind(tmp_path, DRAFTERS[method], **tight[kind]) as server:
        outputs, rounds, accepted, _ = server.generate()
        assert outputs == OUTPUTS
        assert accepted / rounds > 0.9 * COUNTS[method][1] / COUNTS[method][0]
        assert server.preemptions() > 0
        assert "fault" not in "".join(server.said())


def test_fewer_drafts_than_a_block_up_to_the_last_position(kind, tmp_path):
    """The whole block runs all the same, and must not write past a request's pages."""
    longest = max(map(len, PROMPTS)) + 64
    settings = {
        Vllm: {"draft": {"num_speculative_tokens": 2}, "max_model_len": longest},
        Sglang: {"speculative_num_draft_tokens": 3, "context_length": longest + 4},
    }
    with kind(tmp_path, DRAFTERS["dspark"], **settings[kind]) as server:
        outputs, rounds, accepted, _ = server.generate()
        assert outputs == OUTPUTS
        assert 1 < accepted / rounds <= 2
        assert "fault" not in "".join(server.said())


def test_a_bf16_drafter_beside_an_fp16_target(kind, tmp_path):
    with kind(tmp_path, DRAFTERS["dflash"], dtype="float16") as server:
        outputs, rounds, accepted, _ = server.generate()
        assert sum(map(list.__eq__, outputs, OUTPUTS)) >= 7  # one has a near tie
        assert accepted / rounds == pytest.approx(305 / 208, rel=0.1)


def test_a_language_model_drafts(kind, tmp_path):
    with kind(tmp_path, TARGET) as server:
        outputs, rounds, accepted, _ = server.generate(max_tokens=21)
        assert outputs == [output[:21] for output in OUTPUTS]
        assert accepted == 4 * rounds


def test_the_same_in_sglang_at_two_ranks(tmp_path):
    cores = {"SGLANG_CPU_OMP_THREADS_BIND": "0|0"}
    with Sglang(tmp_path, DRAFTERS["dspark"], tp_size=2, environment=cores) as server:
        expect_the_references(server, "dspark")


def test_a_drafter_whose_config_the_server_cannot_read(kind, edited, tmp_path):
    """It is in the dialect of `speculators`, with no model_type at its top, and taps last first."""

    def reverse_taps(tensors):
        weight = tensors["fc.weight"]
        tensors["fc.weight"] = torch.cat(weight.split(len(weight), dim=1)[::-1], dim=1)

    folder = edited(DRAFTERS["dflash"], change=reverse_taps)
    layers = json.loads((folder / "config.json").read_text())
    own = layers.pop("dflash_config")
    config = {
        "architectures": layers.pop("architectures"),
        "aux_hidden_state_layer_ids": [tap + 1 for tap in reversed(own["target_layer_ids"])],
        "block_size": layers.pop("block_size"),
        "mask_token_id": own["mask_token_id"],
        "speculators_model_type": "dflash",
        "transformer_layer_config": layers,
    }
    (folder / "config.json").write_text(json.dumps(config))
    with kind(tmp_path, folder) as server:
        assert server.generate() == (OUTPUTS, *COUNTS["dflash"], 0)


@pytest.mark.parametrize("drafter", ["ngram", DRAFTERS["dspark"]], ids=["no taps", "taps"])
def test_a_target_that_sglang_cannot_run_dflash_for(drafter, edited, tmp_path):
    """Its Qwen2 has only EAGLE-3's hook. That has no norms on q and k, and its heads add up to
    the hidden size, so the text is another."""
    kept = {"q_proj.weight": 192, "k_proj.weight": 64, "v_proj.weight": 64}

    def to_qwen2(tensors):
        for name, weight in list(tensors.items()):
            if name.endswith(("q_norm.weight", "k_norm.weight")):
                del tensors[name]
            elif name.endswith("o_proj.weight"):
                tensors[name] = weight[:, :192].contiguous()
            elif rows := kept.get(name.partition("self_attn.")[2]):
                tensors[name] = weight[:rows]
                tensors[name.replace("weight", "bias")] = weight.new_zeros(rows)

    config = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
    target = edited(TARGET, config | {"num_attention_heads": 3, "num_key_value_heads": 1}, to_qwen2)
    model = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    text = model.generate(torch.tensor(PROMPTS[:1]), do_sample=False, max_new_tokens=32)
    with Sglang(tmp_path, drafter, target=target) as server:
        outputs, _, accepted, _ = server.generate(PROMPTS[:1], 32)
        assert outputs == text[:, -32:].tolist()
        assert accepted > 0


def test_prompt_lookup_drafts(kind, tmp_path):
    with kind(tmp_path, "ngram") as server:
        outputs, _, accepted, _ = server.generate()
        assert outputs == OUTPUTS
        assert accepted > 0


def test_a_target_with_windows_in_some_layers_in_vllm(edited, tmp_path):
    """Its layers have several block tables. The window is too wide to change the output."""
    layers = json.loads((TARGET / "config.json").read_text())["num_hidden_layers"]
    kinds = ["sliding_attention", "full_attention"] * layers
    windows = {"use_sliding_window": True, "sliding_window": 400, "layer_types": kinds[:layers]}
    with Vllm(tmp_path, DRAFTERS["dspark"], target=edited(TARGET, windows)) as server:
        assert server.generate() == (OUTPUTS, *COUNTS["dspark"], 0)


def test_a_pair_from_the_hub_in_vllm(tmp_path):
    target, drafter = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M"))
    question = [{"role": "user", "content": "Name the first four planets of the solar system."}]
    answers = []
    for model in (None, drafter):
        with Vllm(tmp_path, model, target=target, kv_cache_memory_bytes=128 << 20) as server:
            chat = server.client.chat.completions
            reply = chat.create(model="target", messages=question, max_tokens=32, temperature=0)
            answers.append(reply.choices[0].message.content)
            accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
    assert answers[0] == answers[1]
    assert "Mercury" in answers[0]
    assert accepted >= 10
