"""The KV block manager, from Python."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

import draftgraph.torch
from draftgraph import BlockManager, Error, ErrorCode, SwapSpace
from embedding_support import Server

SHAPE = 5, 2, 4, 13


@pytest.fixture
def manager(rank):
    return BlockManager(0, *SHAPE, "fp32", 16, 16, rank=rank)


def code_of(call, *arguments, **keywords):
    with pytest.raises(Error) as refusal:
        call(*arguments, **keywords)
    return refusal.value.code


def test_it_needs_no_rank_and_several_share_a_worker_id():
    for manager in [BlockManager(3, *SHAPE, host_num_blocks=2, device_num_blocks=1) for _ in "ab"]:
        (block,) = manager.allocate_device_blocks_blocking(1)
        view = torch.from_dlpack(block)
        assert (view.dtype, view.is_cuda) == (torch.float16, torch.cuda.is_available())
        assert not view.any()


def test_blocking_and_awaited_calls_give_exactly_the_count(manager):
    async def awaited():
        return await manager.allocate_host_blocks(3), await manager.allocate_device_blocks(4)

    lists = [
        manager.allocate_host_blocks_blocking(1),
        manager.allocate_device_blocks_blocking(2),
        *asyncio.run(awaited()),
        manager.allocate_device_blocks_blocking(0),
    ]
    tiers = [[block.tier for block in blocks] for blocks in lists]
    assert tiers == [["host"], ["device"] * 2, ["host"] * 3, ["device"] * 4, []]


def test_lists_and_blocks_are_sequences_and_a_block_outlives_its_list(manager):
    blocks = manager.allocate_host_blocks_blocking(3)
    for sequence, length in (blocks, 3), (blocks[1], 5):
        assert len(sequence) == len(list(sequence)) == len(list(sequence)) == length
        assert sequence.to_list() is not sequence.to_list()
        sequence.to_list().clear()
        assert len(sequence.to_list()) == len(sequence[:]) == length
        for index in (length, -length - 1, 2**70):
            with pytest.raises(IndexError) as refusal:
                sequence[index]
            assert isinstance(refusal.value, Error)
    kept = blocks[-1]
    del blocks, refusal
    gc.collect()
    assert manager.counts.host.held == 2  # `sequence` is the other
    view = np.from_dlpack(kept[0])
    del kept, sequence
    assert manager.counts.host.held == 1
    del view
    assert manager.counts.host.held == 0


@pytest.mark.parametrize("tier", ["host", "device"])
def test_all_exports_of_a_block_share_writable_storage(manager, device, tier):
    _, block = getattr(manager, f"allocate_{tier}_blocks_blocking")(2)
    whole, layer = torch.from_dlpack(block), torch.from_dlpack(block[3])
    assert (whole.shape, layer.shape) == ((1, *SHAPE), (1, 1, *SHAPE[1:]))
    assert whole.device.type == layer.device.type == ("cpu" if tier == "host" else device)
    assert block.__dlpack_device__()[0] == (2 if whole.is_cuda else 1)
    layer += 7
    assert torch.from_dlpack(block).sum((0, 2, 3, 4)).tolist() == [0, 0, 0, 7 * 104, 0]
    assert torch.from_dlpack(manager.pool(tier))[block.pool_index].data_ptr() == whole.data_ptr()
    if not whole.is_cuda:
        np.from_dlpack(block)[0, 0] = 5
        assert whole[0, 0].eq(5).all()
        assert np.from_dlpack(block[3]).ctypes.data == layer.data_ptr()


def test_copies_between_tiers_are_exact_through_permuted_views_too(manager):
    sent, back = manager.allocate_host_blocks_blocking(2)
    first, second = manager.allocate_device_blocks_blocking(2)
    values = torch.randn(1, *SHAPE)
    order = 0, 2, 4, 3, 1
    torch.from_dlpack(sent).copy_(values)
    torch.from_dlpack(first).permute(order).copy_(torch.from_dlpack(sent).permute(order))
    manager.copy([first], [second])
    manager.copy([second], [back])
    assert torch.equal(torch.from_dlpack(back), values)


def test_type_names(rank):
    types = {"fp8": "float8_e4m3fn", "FP16": "float16", "Bf16": "bfloat16", "fp32": "float32"}
    for bits in 8, 16, 32, 64:
        types |= {f"u{bits}": f"uint{bits}", f"I{bits}": f"int{bits}"}
    for name, expected in types.items():
        manager = BlockManager(0, 1, 1, 1, 3, name, device_num_blocks=2, rank=rank)
        view = torch.from_dlpack(manager.allocate_device_blocks_blocking(2)[1])
        assert view.dtype is getattr(torch, expected)


def test_refusals_are_typed_and_change_nothing(rank):
    manager = BlockManager(0, *SHAPE, device_num_blocks=2, rank=rank)
    held = manager.allocate_device_blocks_blocking(1)
    before = manager.counts
    allocate = manager.allocate_device_blocks_blocking
    assert code_of(allocate, 2) is code_of(allocate, 3, timeout=1e9) is ErrorCode.OUT_OF_MEMORY
    assert code_of(asyncio.run, manager.allocate_device_blocks(2)) is ErrorCode.OUT_OF_MEMORY
    assert code_of(manager.allocate_host_blocks_blocking, 1) is ErrorCode.MISUSE
    invalid = [
        code_of(allocate, -1),
        code_of(allocate, "1"),
        code_of(allocate, 1, timeout=float("nan")),
        code_of(held.__getitem__, "0"),
        code_of(manager.copy, held, []),
        code_of(manager.copy, held[0], held[0]),
        code_of(manager.lease, "text", 1, identity="pair"),
        code_of(manager.lease, torch.tensor(9), 1, identity="pair"),
        code_of(BlockManager, 0, *SHAPE, "fp64"),
        code_of(BlockManager, 0, 0, 2, 4, 13),
        code_of(BlockManager, 0, *SHAPE, device_id=99),
        code_of(BlockManager, 0, 1024, 2**30, 2**30, 2**30, device_num_blocks=1),
    ]
    assert set(invalid) == {ErrorCode.INVALID_INPUT}
    assert manager.counts == before


def test_a_copy_cannot_be_captured_even_if_its_refusal_is_caught(manager):
    blocks = manager.allocate_host_blocks_blocking(1), manager.allocate_device_blocks_blocking(1)
    view = torch.from_dlpack(blocks[1][0])

    def fetch():
        with suppress(Error):
            manager.copy(*blocks)
        return view + 0

    with pytest.raises(Error, match="copy cannot be captured"):
        draftgraph.torch.capture(manager.rank, fetch)


def test_full_pool_waits_without_holding_up_threads_or_the_event_loop(manager):
    held = manager.allocate_device_blocks_blocking(16).to_list()
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(manager.allocate_device_blocks_blocking, 2, timeout=60)
        del held[:2]
        assert len(waiter.result()) == 2

        async def wait_and_cancel():
            granted, cancelled = (
                asyncio.create_task(manager.allocate_device_blocks(count, timeout=60))
                for count in (1, 16)
            )
            await asyncio.sleep(0.1)
            assert not granted.done()
            cancelled.cancel()
            held.pop()
            return await granted

        assert len(asyncio.run(wait_and_cancel())) == 1


def test_a_drafters_prefix_survives_the_host_tier_and_a_sleep(rank):
    server = Server(rank, page_tokens=16)
    drafter, space = server.drafter, SwapSpace(rank)
    shape = 1, 1, 16, -(-drafter.page_elements // (16 * drafter.page_alignment))
    manager = BlockManager(
        0, *shape[:3], shape[3] * drafter.page_alignment, "bf16", 4, 3, space=space
    )
    table = torch.full((3, 3), -1, dtype=torch.int32, device=server.device)
    pages = torch.from_dlpack(manager.pool("device"))
    drafter.attach_pages(pages[:, : drafter.page_elements], table)

    def draft_after_36_tokens():
        blocks = manager.lease(range(36), 3, identity="tiny")
        table[0] = server.ints(*(block.pool_index for block in blocks))
        drafter.add(0, cached=blocks.cached_tokens)
        server.insert(0, blocks.cached_tokens, 36)
        results = server.draft(0, 36)
        manager.publish(range(36), blocks, identity="tiny")
        drafter.release(0)
        return blocks.cached_tokens, results

    cached, expected = draft_after_36_tokens()
    for block in manager.allocate_device_blocks_blocking(3):
        torch.from_dlpack(block).fill_(1)
    del block
    assert (cached, manager.counts.evicted) == (0, 2)
    for _ in range(2):
        cached, results = draft_after_36_tokens()
        assert (cached, manager.counts.restored) == (32, 2)
        assert results[1] == expected[1]
        assert results[0] == pytest.approx(expected[0], abs=0.01)
        space.sleep()
        space.wake()
