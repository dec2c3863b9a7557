"""draftgraph.torch.capture(), with a CUDA graph on a GPU and a tape on a virtual device."""

import gc
import itertools
import weakref
from collections import deque
from contextlib import suppress
from types import ModuleType, SimpleNamespace

import pytest
import torch
from torch.nn.utils import prune
from transformers import AutoModelForCausalLM

from draftgraph import TINY_TARGET, Batch, CaptureContext, Error
from draftgraph.torch import capture, join
from embedding_support import Server
from sim_support import needs_gpu


@pytest.fixture
def rows(device):
    return lambda count: torch.randn(count, 16, device=device)


def test_a_module_replays_without_its_python(rank, device, rows):
    layers = torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.LayerNorm(32)
    model, runs = torch.nn.Sequential(*layers).to(device), []
    model.register_forward_hook(lambda *_: runs.append(1))
    graphed = capture(rank, model, (rows(4),))
    runs.clear()
    inputs = rows(4), rows(4)
    outputs = [graphed(each) for each in inputs]
    assert runs == []
    assert all(model(given).equal(got) for given, got in zip(inputs, outputs, strict=True))
    assert graphed.audit(inputs[0]).equal(outputs[0])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_buckets_pad_a_batch_and_a_larger_one_runs_eagerly(rank, device, rows, mode):
    cache = torch.zeros(10, 16, device=device)

    def store(values, at):
        cache[at] = values
        return {"sums": values.sum(1)}

    with mode():
        example = rows(1), torch.tensor([3], device=device)
        graphed = capture(rank, store, example, buckets=[2, 4], padding=[0, 9])
        assert not cache.any()  # the warm-up has been taken back
        for count in 4, 3, 1, 6:
            cache.zero_()
            values = rows(count)
            sums = graphed(values, torch.arange(count, device=device))["sums"]
            torch.testing.assert_close(sums, values.sum(1))
            assert cache[:count].equal(values)
            assert not cache[count:].any()


def test_a_write_to_an_argument_reaches_the_caller(rank, rows):
    graphed = capture(rank, lambda x: x.mul_(2), (rows(2),))
    given = rows(2)
    expected = given * 2
    graphed(given)
    assert given.equal(expected)


def test_a_written_argument_that_is_given_twice_is_refused(rank, rows):
    graphed = capture(rank, lambda x, y: x.add_(1) * y, (rows(2), rows(2)))
    with pytest.raises(Error, match="given twice"):
        graphed(*[rows(2)] * 2)


def test_padding_must_be_chosen_where_it_could_do_harm(rank, device):
    server, cache = Server(rank), torch.ones(4, device=device)
    for function in (
        lambda slots: cache.index_fill_(0, slots, 0)[slots],
        lambda slots: server.drafter.draft(Batch(slots, slots, slots)),
    ):
        with pytest.raises(Error, match="give padding"):
            capture(rank, function, (server.ints(1),), buckets=[2])
    assert cache.all()


def test_running_statistics_move_only_at_a_replay(rank, device, rows):
    ours, eager = (torch.nn.BatchNorm1d(16, device=device) for _ in range(2))
    given = rows(4)
    capture(rank, ours, (rows(4),)).audit(given)
    eager(given)
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())


def test_the_warm_up_leaves_a_generator_as_it_was(virtual_devices):
    rank, generator = virtual_devices.group([0]).ranks[0], torch.Generator()
    graphed = capture(rank, lambda: torch.rand(2, generator=generator))
    assert graphed.audit().equal(torch.rand(2, generator=torch.Generator()))


def test_under_autocast_a_replay_reads_the_weights_again(rank, device, rows):
    model, given = torch.nn.Linear(16, 4, device=device), rows(2)
    with torch.autocast(device):
        expected = model(given)
        graphed = capture(rank, model, (rows(2),))
        assert model(given).equal(expected)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    assert not graphed(given).any()


def test_each_replay_draws_new_random_numbers_and_the_audit_accepts_that(rank, rows):
    graphed = capture(rank, torch.randn_like, (rows(2),))
    assert not graphed(rows(2)).equal(graphed(rows(2)))
    assert graphed.audit(rows(2)).shape == (2, 16)


def test_a_compiled_function_is_captured(rank, rows):
    function = torch.compile(lambda x: x.sin() + 1, backend="eager")
    given = rows(2)
    assert capture(rank, function, (rows(2),))(given).equal(given.sin() + 1)


def test_tensors_that_it_found_are_kept_alive(rank, rows):
    state = {"weight": rows(2)}
    expected, memory = state["weight"].clone(), weakref.ref(state["weight"])
    graphed = capture(rank, lambda x: x + state["weight"], (rows(2),))
    state.clear()
    gc.collect()
    assert memory() is not None
    assert graphed(torch.zeros_like(expected)).equal(expected)


def test_a_tensor_that_has_moved_is_refused(rank, rows):
    workspace = rows(2)
    graphed = capture(rank, lambda x: x + workspace, (rows(2),))
    workspace.resize_(2**20)
    with pytest.raises(Error, match=r"aten.add.Tensor uses has moved.*\[stale-pointer\]"):
        graphed(rows(2))


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.model.__setitem__(0, torch.nn.Sequential(state.model[0])),
        lambda state: state.model.__setitem__(0, torch.nn.Identity()),
        lambda state: prune.l1_unstructured(state.model[0], "weight", 0.5),
        lambda state: setattr(state.model[0], "bias", torch.nn.Parameter(state.queue[0][0])),
        lambda state: setattr(state.model[0].weight, "data", state.model[0].weight.data.t()),
        lambda state: setattr(state, "model", torch.nn.Sequential(torch.nn.Linear(16, 16))),
        lambda state: setattr(state.Constants, "scale", state.Constants.scale + 1),
        lambda state: state.queue.append(state.queue[0] + 1),
    ],
    ids=["wrapped", "removed", "pruned", "bias", "transposed", "module", "class", "deque"],
)
def test_a_model_that_is_rebuilt_around_its_weights_is_refused(rank, device, rows, change):
    state = ModuleType("server_state")
    state.model = torch.nn.Sequential(torch.nn.Linear(16, 16, bias=False)).to(device)
    state.Constants = type("Constants", (), {"scale": rows(1)})
    state.queue = deque([rows(1)], maxlen=1)

    def step(x):
        return state.model(x) * state.Constants.scale + state.queue[0]

    graphed, given = capture(rank, step, (rows(2),)), rows(2)
    assert graphed(given).allclose(step(given))
    change(state)
    with pytest.raises(Error, match="stale-pointer"):
        graphed(given)


class Holder:
    model = None

    def __call__(self, x):
        return type(self).model(x)


@pytest.mark.parametrize("way", ["module", "closure", "method", "class"])
def test_weights_that_were_assigned_are_refused_and_copied_ones_are_used(rank, device, rows, way):
    def make():
        return (
            torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.BatchNorm1d(8)).to(device).eval()
        )

    model = Holder.model = make()
    function = {
        "module": model,
        "closure": lambda x: model(x),
        "method": model.forward,
        "class": Holder(),
    }
    graphed, given = capture(rank, function[way], (rows(2),)), rows(2)
    model.load_state_dict(make().state_dict())
    model.load_state_dict(model.state_dict(), assign=True)  # other objects, on the same memory
    assert graphed(given).equal(model(given))
    model.load_state_dict(make().state_dict(), assign=True)
    with pytest.raises(Error, match=r"weight has been replaced.*\[stale-pointer\]"):
        graphed(given)


@pytest.mark.parametrize(
    "replace",
    [
        lambda state: state["layers"].__setitem__(0, torch.nn.Linear(16, 16)),
        lambda state: state["bias"].__setitem__(0, state["bias"][0] + 1),
        lambda state: state.update(bias=[state["bias"][0] + 1]),
        lambda state: setattr(state["cache"], "scale", state["cache"].scale + 1),
        lambda state: setattr(state["cache"], "scale", None),
    ],
    ids=["layer", "item", "list", "attribute", "none"],
)
def test_so_is_anything_else_that_would_lead_it_to_another_tensor(rank, device, rows, replace):
    layers = torch.nn.ModuleList([torch.nn.Linear(16, 16)]).to(device)
    state = {"layers": layers, "bias": [rows(1)], "cache": SimpleNamespace(scale=rows(1))}

    def step(x):
        state["last"] = x
        return state["layers"][0](x) * state["cache"].scale + state["bias"][0]

    graphed = capture(rank, step, (rows(2),), buckets=[2])
    graphed(rows(3))  # an eager run, which rebinds "last"
    state["bias"] = list(state["bias"])
    given = rows(2)
    assert graphed(given).allclose(step(given))
    replace(state)
    with pytest.raises(Error, match="has been replaced"):
        graphed(given)


def test_the_audit_names_the_op_that_froze_a_value(rank, rows):
    state = {"scale": 2}
    graphed = capture(rank, lambda x: x.relu() * state["scale"], (rows(2),))
    graphed.audit(rows(2))
    state["scale"] = 3
    with pytest.raises(Error, match=r"op 1 was captured as aten.mul.*2\), but is now.*3\)"):
        graphed.audit(rows(2))


def test_the_audit_allows_a_path_for_capture_to_differ_only_by_rounding(rank, rows):
    def with_error(error):
        runs = itertools.count()  # the first two warm up
        return capture(rank, lambda x: x * (1 + error) if next(runs) == 2 else x + 0, (rows(2),))

    given = rows(2)
    assert with_error(1e-6).audit(given).equal(given * (1 + 1e-6))
    with pytest.raises(Error, match=r"output 0 differs.*other ops under capture"):
        with_error(0.01).audit(given)


def test_on_a_gpu_a_transformers_model_is_captured_and_audited():
    needs_gpu()
    model = AutoModelForCausalLM.from_pretrained(TINY_TARGET, dtype=torch.float32).cuda()
    tokens = torch.randint(2000, (4, 5), device="cuda")
    graphed = capture(join("cuda"), lambda x: model(x, use_cache=False).logits, (tokens,))
    tokens = tokens.flip(1)
    torch.testing.assert_close(graphed.audit(tokens), model(tokens).logits, atol=1e-3, rtol=0)


def test_calls_that_the_graph_cannot_stand_for_are_refused(rank, rows):
    graphed = capture(rank, lambda x, scale: x * scale, (rows(2), 2))
    for reason, args in {
        r"args\[0\] has shape \[3, 16\].*\[bucket-shape\]": (rows(3), 2),
        r"args\[0\] has type torch.float16": (rows(2).half(), 2),
        r"args\[0\] is on meta.*\[wrong-device\]": (rows(2).to("meta"), 2),
        r"args\[1\] is 3, but 2 was captured.*\[frozen-value\]": (rows(2), 3),
        "must be as many": (rows(2),),
    }.items():
        with pytest.raises(Error, match=reason):
            graphed(*args)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            lambda x: x + torch.ones(1, device="meta").sum().dim(),
            r"aten.ones.* uses meta \[wrong-device\]",
        ),
        (lambda x: x * x.sum().item(), r"aten._local_scalar_dense.*\[unsafe-call\]"),
        (lambda x: x[x > 0], r"aten.index.Tensor makes the host wait.*\[unsafe-call\]"),
        (lambda x: x[[1, 0]], r"copies from the host \[unsafe-call\]"),
        (lambda x: x + x.new_tensor([1.0]), r"copies from the host \[unsafe-call\]"),
        (lambda x: x * x.tolist()[0][0], r"tolist.*\[unsafe-call\]|uses cpu \[wrong-device\]"),
    ],
    ids=["other-device", "item", "mask", "list", "literal", "tolist"],
)
def test_an_op_that_breaks_a_rule_is_refused_by_name(rank, rows, function, reason):
    with pytest.raises(Error, match=reason):
        capture(rank, function, (rows(2),))
    assert not CaptureContext.active()
    given = rows(2)
    assert capture(rank, torch.neg, (rows(2),))(given).equal(-given)


def test_an_op_on_another_stream_is_refused_even_if_that_is_caught(rank, device, rows):
    streams = torch.get_device_module(device)
    other = streams.Stream()

    def function(x):
        try:
            with streams.stream(other):
                return x.exp()
        except Error:
            return x

    with pytest.raises(Error, match=r"aten.exp.default runs on another stream \[escaped-work\]"):
        capture(rank, function, (rows(2),))


def test_on_a_gpu_an_op_on_the_cpu_is_refused():
    needs_gpu()
    counter = torch.zeros(2)
    with pytest.raises(Error, match=r"aten.add_.Tensor uses cpu \[wrong-device\]"):
        capture(join("cuda"), lambda: counter.add_(1))


def test_draft_calls_are_captured_with_the_ops_around_them(rank):
    server = Server(rank)
    server.start(0, 20)
    expected = {position: server.draft(0, position)[1] for position in (20, 12)}
    server.insert(0, 0, 20)
    tokens = server.output("tokens")

    def step(slots, positions):
        server.drafter.draft(Batch(slots, positions, torch.full_like(slots, 42)))
        return tokens[: len(slots)] + 0

    example = server.ints(0), server.ints(1)  # a warm-up that ran would cut the context to this
    graphed = capture(rank, step, example, buckets=[1, 3], padding=-1)
    assert graphed(server.ints(0), server.ints(20)).tolist() == [expected[20]]
    assert graphed.audit(server.ints(0), server.ints(12)).tolist() == [expected[12]]
    assert graphed(server.ints(-1, 0), server.ints(0, 12))[1, 0] == expected[12][0]
    with pytest.raises(Error, match=r"release takes host values.*\[frozen-value\]"):
        capture(rank, lambda: server.drafter.release(0))


@pytest.mark.parametrize(
    "how", [capture, lambda rank, body: CaptureContext(rank).capture(body)], ids=["torch", "plain"]
)
def test_a_refused_call_fails_the_capture_even_if_that_is_caught(rank, how):
    server = Server(rank)
    batch = server.batch(0, 0)
    for reason, bad in {
        "slots has type fp32": batch._replace(slots=batch.slots.float()),
        "must be a Batch": tuple(batch),
    }.items():

        def body(bad=bad):
            with suppress(Error):
                server.drafter.draft(bad)

        with pytest.raises(Error, match=reason):
            how(rank, body)


def test_another_ranks_drafter_is_refused(virtual_devices):
    mine, other = (virtual_devices.group([device]).ranks[0] for device in (0, 1))
    server = Server(other)
    batch = server.batch(0, 0)
    with pytest.raises(Error, match="rank ownership"):
        capture(mine, lambda: server.drafter.draft(batch))


def test_ranks_capture_a_draft_together_and_must_choose_the_same_bucket(virtual_devices):
    def capture_draft(rank):
        server = Server(rank)
        server.start(0, 8)
        tokens = server.output("tokens")

        def step(slots):
            server.drafter.draft(Batch(slots, slots * 0 + 8, slots * 0 + 42))
            return tokens[: len(slots)]

        graphed = capture(rank, step, (server.ints(0),), buckets=[1, 2], padding=-1)
        assert graphed(server.ints(0)).tolist() == [server.draft(0, 8)[1]]
        return graphed

    group = virtual_devices.group([0, 1])
    graphs = group.run(capture_draft)
    with pytest.raises(Error, match=r"for 1 rows.*for 2 rows.*\[rank-mismatch\]"):
        group.run(lambda rank: graphs[rank.index](torch.arange(rank.index + 1)))
