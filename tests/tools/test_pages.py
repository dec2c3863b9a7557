"""The drafter's K and V in the caller's pages."""

import pytest
import torch

from draftgraph import DraftFault, Error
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


@pytest.mark.parametrize("page_tokens", [16, 64, 256])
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


def test_misuse_is_refused_by_name(rank):
    with pytest.raises(Error, match="page_tokens must be a power of two from 16 to 1024, not 1"):
        Server(rank, page_tokens=1)
    with pytest.raises(Error, match="make the drafter with page_tokens"):
        Server(rank).drafter.add(0, cached=16)
    paged, drafter = PagedServer(rank), Server(rank, page_tokens=16).drafter
    with pytest.raises(Error, match="call attach_pages first"):
        drafter.add(0)
    with pytest.raises(Error, match=r"pages has shape \[12, 64\]"):
        drafter.attach_pages(paged.pages[:, :64], paged.table)
    with pytest.raises(Error, match="block_table has type int64"):
        drafter.attach_pages(paged.pages, paged.table.long())
    with pytest.raises(Error, match="attached already"):
        paged.drafter.attach_pages(paged.pages, paged.table)
