"""Arenas, layerwise offload, sleep, the offload policy and the figures, from Python."""

import gc

import numpy as np
import pytest
import torch

import draftgraph.torch
from draftgraph import (
    TINY_DRAFTER,
    Drafter,
    Error,
    LayerOffload,
    MemorySettings,
    OffloadPolicy,
    PinnedArena,
    SwapSpace,
    Verifier,
    plan_memory,
)
from embedding_support import Server


def views(arrays):
    return {name: torch.from_dlpack(array) for name, array in arrays.items()}


def test_arena_takes_mixed_tensors_from_host_and_device(rank, device):
    given = {
        "weight": torch.randn(17, 33, device=device).bfloat16(),
        "scale": torch.randn(17, 1),
        "packed": np.arange(513).astype(np.uint8),
        "scalar": torch.tensor(3, device=device),
        "empty": torch.zeros(0, 4, device=device),
    }
    arena = PinnedArena(rank, given)
    found, region = views(arena.views), torch.from_dlpack(arena.region)
    assert region.data_ptr() % 4096 == 0
    del arena
    gc.collect()
    for name, view in found.items():
        assert torch.equal(view, torch.as_tensor(given[name]).cpu()), name
        assert not view.numel() or device == "cpu" or view.is_pinned()


def test_closed_arena_is_readable_and_no_longer_pinned(rank, device):
    arena = PinnedArena(rank, {"values": torch.arange(9, device=device)})
    view = torch.from_dlpack(arena.views["values"])
    for _ in range(2):
        arena.close()
        assert view.tolist() == list(range(9))
        assert device == "cpu" or not view.is_pinned()


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"w": torch.zeros(2, 3).T}, "tensor 'w' has strides .* make it contiguous"),
        ({"w": [1, 2]}, "tensor 'w' has type list"),
        ({"w": torch.tensor([1j]).conj()}, "resolve_conj"),
        ({"\udc80": torch.zeros(2)}, "not printable"),
        ([torch.zeros(2)], "mapping from names"),
    ],
)
def test_arena_names_what_it_cannot_take(rank, tensors, message):
    with pytest.raises(Error, match=message):
        PinnedArena(rank, tensors)


class Stack:
    """Linear layers, offloaded, beside a copy that is not."""

    def __init__(self, rank, device):
        self.weights = [torch.randn(512, 512, device=device) / 20 for _ in range(5)]
        self.offload = LayerOffload(rank)
        for weight in self.weights:
            self.offload.attach({"weight": weight}, {"bias": torch.ones(512, device=device)})
        self.slots = [views(self.offload.on_device(i)) for i in range(len(self.offload))]

    def __call__(self, x):
        for layer in self.offload.turns():
            x = x @ self.slots[layer]["weight"] + self.slots[layer]["bias"]
        return x

    def expected(self, x):
        for weight in self.weights:
            x = x @ weight + 1
        return x


def test_layers_stream_eagerly_and_in_a_graph_and_can_be_changed(rank, device):
    stack, x = Stack(rank, device), torch.randn(3, 512, device=device)
    assert rank.memory_use.current.weights >= 2 * stack.weights[0].nbytes
    next(stack.offload.turns())  # a pass that is given up does no harm
    assert torch.equal(stack(x), stack.expected(x))
    step = draftgraph.torch.capture(rank, stack, (x,))
    for given in (x, -x):
        assert torch.equal(step(given), stack.expected(given))

    def double_a_layer():
        with stack.offload.mutate(2) as tensors:
            torch.from_dlpack(tensors["weight"]).mul_(2)
        stack.weights[2] *= 2

    def go_on_with_the_old_graph():
        double_a_layer()
        step(x)

    with pytest.raises(Error, match="stale-pointer"):
        go_on_with_the_old_graph()
    step = None
    gc.collect()
    double_a_layer()
    assert torch.equal(draftgraph.torch.capture(rank, stack, (x,))(x), stack.expected(x))

    detached = [views(layer)["weight"] for layer in stack.offload.detach()]
    assert len(stack.offload) == 0
    assert all(map(torch.equal, detached, stack.weights))


def test_mutation_that_raises_changes_nothing(rank, device):
    stack = Stack(rank, device)

    def fail_halfway():
        with stack.offload.mutate(0) as tensors:
            for view in views(tensors).values():
                view.zero_()
            tensors["weight"] = "which would be lost"

    with pytest.raises(TypeError):
        fail_halfway()
    assert torch.equal(views(stack.offload.on_host(0))["weight"], stack.weights[0].cpu())
    assert stack.slots[0]["bias"].eq(1).all()
    with stack.offload.mutate(0) as tensors:
        torch.from_dlpack(tensors["bias"]).add_(1)
    assert stack.slots[0]["bias"].eq(2).all()


def test_swap_space_keeps_addresses_and_changes(rank):
    space = SwapSpace(rank)
    array = space.zeros((300, 1000), "fp32")
    view = torch.from_dlpack(array)
    for total in (1, 2):
        view += 1
        awake = rank.device_bytes
        space.sleep()
        assert rank.device_bytes <= awake - view.nbytes
        with pytest.raises(Error, match="asleep"):
            torch.from_dlpack(array)
        space.wake()
        assert view.eq(total).all()


def test_drafter_sleeps_and_its_captured_step_is_refused_meanwhile(rank):
    server = Server(rank, embedding_offload=True)
    server.start(0, 20)
    batch = server.batch(0, 20)
    step = draftgraph.torch.capture(rank, lambda: server.drafter.draft(batch))
    expected = server.draft(0, 20)
    server.drafter.sleep()
    assert server.drafter.is_asleep
    for work in (step, lambda: server.draft(0, 20), lambda: server.insert(0, 0, 4)):
        with pytest.raises(Error, match="asleep"):
            work()
    server.drafter.wake()
    server.output("tokens").zero_()
    step()
    assert server.results() == expected


def test_plan_gives_what_a_server_then_holds(virtual_devices):
    def load(rank):
        return Drafter(rank, TINY_DRAFTER, slots=5), Verifier(rank, vocabulary=2048, max_drafts=7)

    group = virtual_devices.group([0, 1])
    plans = plan_memory(load, world_size=2)
    loaded = group.run(load)
    assert [plan.device for plan in plans] == [rank.memory_use for rank in group.ranks]
    rank = group.ranks[0]
    assert rank.memory_use.peak.total > rank.memory_use.current.total == rank.device_bytes
    rank.reset_peak_memory()
    assert rank.memory_use.peak == rank.memory_use.current
    del loaded


def test_planned_memory_cannot_be_read():
    with pytest.raises(Error, match="does not exist"):
        plan_memory(lambda rank: torch.from_dlpack(Drafter(rank, TINY_DRAFTER).outputs.tokens))


def test_policy(rank):
    asked = MemorySettings({"target", "layers"})
    settled = MemorySettings({"layers"}, fuse_layers=False)
    policy = OffloadPolicy(asked)
    assert not policy.classify(rank)
    assert policy.settings == asked
    assert policy.finalize(rank).startswith("offloads layers: device 0")
    assert policy.settings == OffloadPolicy(asked, offline=True).settings == settled
    policy = OffloadPolicy(MemorySettings({"layers"}, unified_memory=True))
    policy.finalize(rank)
    assert policy.settings == MemorySettings(unified_memory=True)
    with pytest.raises(Error, match="offload must be one of target, layers"):
        MemorySettings({"everything"})
