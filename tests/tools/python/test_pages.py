"""The drafter's K and V in the caller's pages."""

import gc
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from draftgraph import Batch, Deadlines, DraftFault, Error, RankGroup
from embedding_support import Server


class PagedServer(Server):
    def __init__(self, rank, page_tokens=16):
        super().__init__(rank, page_tokens=page_tokens)
        # As one layer of a larger pool, which has somebody else's leavings in it.
        shape = 12, 2, self.drafter.page_elements
        self.pool = torch.full(shape, torch.nan, dtype=torch.bfloat16, device=self.device)
        self.pages = self.pool[:, 1]
        self.table = torch.full((3, 8), -1, dtype=torch.int32, device=self.device)
        self.drafter.attach_pages(self.pages, self.table)

    def give(self, slot, pages):
        self.table[slot, : len(pages)] = self.ints(*pages)


@pytest.mark.parametrize("page_tokens", [16, 48, 256, 528])
def test_they_draft_as_its_own_pages_do(rank, page_tokens):
    own, paged = Server(rank), PagedServer(rank, page_tokens)
    paged.give(1, [7, 2, 11, 0, 5, 3])
    for server in own, paged:
        server.start(1, 70)
    assert paged.draft(1, 70) == own.draft(1, 70)
    assert paged.pool[:, 0].isnan().all()
    assert paged.pages[[1, 4, 6, 8, 9, 10]].isnan().all()


def test_a_prefix_is_shared_after_its_first_user_has_left(rank):
    server = PagedServer(rank)
    server.give(0, [0, 1, 2])
    server.start(0, 32)
    server.insert(0, 32, 40)
    expected = server.draft(0, 40)
    server.drafter.release(0)
    shared = server.pages[:2].clone()
    server.give(2, [0, 1, 9])
    server.drafter.add(2, cached=32)
    server.insert(2, 32, 40)
    assert server.draft(2, 40) == expected
    assert server.pages[:2].view(torch.int16).equal(shared.view(torch.int16))


def test_a_preempted_request_resumes_in_another_slot_and_other_pages(rank):
    server = PagedServer(rank)
    server.give(0, [0, 1, 2])
    server.start(0, 37)
    expected = server.draft(0, 37)
    swapped = server.pages[:3].cpu().clone()
    server.drafter.release(0)
    server.pool.zero_()
    server.pages[[8, 4, 6]] = swapped.to(server.device)
    server.give(1, [8, 4, 6])
    server.drafter.add(1, cached=37)
    assert server.draft(1, 37) == expected


@pytest.mark.parametrize(
    ("pages", "cached"),
    [([0, 5, 2], 37), ([1, 0, 2], 37), ([0, -1, 2], 37), ([0, 12, 2], 37), ([0, 1, 2, 3], 38)],
    ids=["never-filled", "out-of-order", "negative", "past-the-pool", "filled-too-little"],
)
def test_a_cache_hit_that_the_pages_do_not_hold_is_flagged(rank, pages, cached):
    server = PagedServer(rank)
    server.give(0, [0, 1, 2])
    server.start(0, 37)
    server.give(1, pages)
    server.drafter.add(1, cached=cached)
    assert server.fault(1, cached) is DraftFault.NO_CONTEXT


def test_drafts_with_no_page_are_flagged(rank):
    server = PagedServer(rank)
    server.give(0, [0])
    server.start(0, 12)
    assert server.fault(0, 12) is DraftFault.NO_ROOM


@pytest.mark.parametrize("mapped", [False, True])
def test_read_only_pages_are_refused_and_a_read_only_table_is_not(
    virtual_devices, tmp_path, mapped
):
    rank = virtual_devices.group([0]).ranks[0]
    drafter = Server(rank, page_tokens=16, dtype=torch.float32).drafter
    pages, table = np.zeros((2, drafter.page_elements), np.float32), np.zeros((3, 1), np.int32)
    pages.tofile(tmp_path / "pages")
    frozen = (
        np.memmap(tmp_path / "pages", np.float32, "r", shape=pages.shape)
        if mapped
        else pages.view()
    )
    frozen.flags.writeable = table.flags.writeable = False
    with pytest.raises(Error, match="pages is read-only"):
        drafter.attach_pages(frozen, table)
    drafter.attach_pages(pages, table)


def test_attaching_pages_frees_nothing(virtual_devices):
    rank = virtual_devices.group([0]).ranks[0]
    drafter = Server(rank, page_tokens=16).drafter
    before = rank.device_bytes
    pages = torch.zeros(2, drafter.page_elements, dtype=torch.bfloat16)
    virtual_devices.clear()
    drafter.attach_pages(pages, torch.zeros(3, 2, dtype=torch.int32))
    assert virtual_devices.calls("free") == []
    assert rank.device_bytes == before


def on_two_ranks(task, device, virtual_devices, **links):
    def on_own_stream(rank):
        with nullcontext() if rank.is_virtual else torch.cuda.stream(torch.cuda.Stream()):
            return task(rank)

    group = (
        virtual_devices.group([0, 1], **links) if device == "cpu" else RankGroup([0, 0], **links)
    )
    gc.collect()  # freeing an earlier test's memory would wait for a peer on the same card
    return group.run(on_own_stream)


def lose_on_one_rank(rank):
    server = PagedServer(rank)
    for slot in range(3):
        server.give(slot, [slot, slot + 3])
        server.start(slot, 16)
    rank.synchronize()
    if rank.index == 1:
        server.pages[0] = 0
        server.table[1, 1] = -1
    batch = Batch(server.ints(0, 1, 2), server.ints(16, 16, 16), server.ints(42, 42, 42))
    rank.barrier()
    server.drafter.draft(batch)
    return server.output("faults").tolist()


LOST = [DraftFault.NO_CONTEXT, DraftFault.NO_ROOM, DraftFault.NONE]


def test_a_page_that_one_rank_has_lost_is_a_fault_on_all(device, virtual_devices):
    assert on_two_ranks(lose_on_one_rank, device, virtual_devices) == [LOST, LOST]


def test_a_lost_page_is_a_fault_on_all_over_nccl_too(virtual_devices):
    assert virtual_devices.group([0, 1], transport="nccl").run(lose_on_one_rank) == [LOST, LOST]


def test_an_insert_that_stalled_does_not_pass_for_context(device, virtual_devices):
    def task(rank):
        server = PagedServer(rank)
        server.give(0, [0, 1, 2])
        server.start(0, 10)
        rank.synchronize()
        if rank.index == 1:
            rank.barrier()
        server.insert(0, 10, 18)
        rank.synchronize()
        if rank.index == 0:
            rank.barrier()
        rank.reset()
        server.give(1, [0, 3])
        server.drafter.add(1, cached=16)
        faults = [server.fault(1, 16), server.fault(0, 18)]
        server.insert(0, 10, 18)
        return [*faults, server.fault(0, 18)]

    faults = on_two_ranks(task, device, virtual_devices, deadlines=Deadlines(device=2))
    assert faults == [[DraftFault.NO_CONTEXT, DraftFault.NO_CONTEXT, DraftFault.NONE]] * 2
    assert all("nothing can run" in each for each in virtual_devices.take_findings())


def test_misuse_is_refused_by_name(rank):
    with pytest.raises(Error, match=r"page_tokens.*16384"):
        Server(rank, page_tokens=16_385)
    with pytest.raises(Error, match="make the drafter with page_tokens"):
        Server(rank).drafter.add(0, cached=16)
    paged, drafter = PagedServer(rank), Server(rank, page_tokens=16).drafter
    with pytest.raises(Error, match="call attach_pages first"):
        drafter.add(0)
    with pytest.raises(Error, match=r"pages has shape \[12, 64\]"):
        drafter.attach_pages(paged.pages[:, :64], paged.table)
    with pytest.raises(Error, match="block_table has type int64"):
        drafter.attach_pages(paged.pages, paged.table.long())
    paged.drafter.add(2)
    with pytest.raises(Error, match=r"slot 2 has its context.*release every slot"):
        paged.drafter.attach_pages(paged.pages, paged.table)
