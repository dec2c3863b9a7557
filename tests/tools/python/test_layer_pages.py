"""The caller's pages in any size, with a pool for each layer, and attached again."""

import pytest
import torch
import transformers

import draftgraph.torch
from draftgraph import Batch, Drafter, DraftFault, Error
from embedding_support import Server

POSITIONS = 96


def make_pools(drafter, page_tokens, pages, device, dtype=torch.bfloat16, apart=False):
    """They start with somebody else's leavings in them."""
    pools = []
    for layer in drafter.page_layers:
        page = page_tokens, layer.kv_heads, layer.head_size
        shape = (2, pages, *page) if apart else (1, pages, 2, *page)
        pools += torch.full(shape, torch.nan, dtype=dtype, device=device)
    return pools


def shuffled_table(slots, columns, device, seed=0):
    order = torch.randperm(slots * columns, generator=torch.Generator().manual_seed(seed))
    return order.view(slots, columns).to(device, torch.int32)


class LayerServer(Server):
    def __init__(self, rank, page_tokens=16, **layout):
        super().__init__(rank, page_tokens=page_tokens)
        self.page_tokens = page_tokens
        self.attach(**layout)

    def attach(self, apart=False, stamped=True):
        self.table = shuffled_table(3, -(-POSITIONS // self.page_tokens), self.device)
        pages = self.table.numel()
        self.pools = make_pools(self.drafter, self.page_tokens, pages, self.device, apart=apart)
        self.stamps = torch.zeros(pages, dtype=torch.int32, device=self.device) if stamped else None
        self.drafter.attach_pages(self.pools, self.table, stamps=self.stamps)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("page_tokens", [1, 7, 16, 48, 528])
def test_they_draft_as_its_own_pages_do(rank, page_tokens, apart):
    own, paged = Server(rank), LayerServer(rank, page_tokens, apart=apart, stamped=apart)
    for server in own, paged:
        server.start(1, 70)
    assert paged.draft(1, 70) == own.draft(1, 70)
    others = paged.table[[0, 2]].flatten().long()
    assert all(pool[others].isnan().all() for pool in paged.pools)


@pytest.mark.parametrize("page_tokens", [1, 16])
def test_a_moved_page_needs_its_stamp(rank, page_tokens):
    server = LayerServer(rank, page_tokens)
    server.start(0, 32)
    expected = server.draft(0, 32)
    old, new = server.table[:2].long()
    for pool in server.pools:
        pool[new] = pool[old]
    server.drafter.add(1, cached=32)
    assert server.fault(1, 32) is DraftFault.NO_CONTEXT
    server.stamps[new] = server.stamps[old]
    assert server.draft(1, 32) == expected


def test_a_graph_from_before_other_pages_were_attached_touches_neither(rank):
    server = LayerServer(rank)
    server.start(0, 20)
    expected = server.draft(0, 20)
    slot, anchor, taps = server.ints(0), server.ints(42), server.taps[:20]

    def step(position):
        server.drafter.insert(taps, slot, slot)
        server.drafter.draft(Batch(slot, position, anchor))
        return server.output("faults")[:1] + 0

    stale = draftgraph.torch.capture(rank, step, (server.ints(20),))
    assert stale(server.ints(20)).item() == DraftFault.NONE
    old = [pool.zero_() for pool in server.pools]
    server.drafter.release(0)
    server.attach(apart=True)
    server.drafter.add(0)
    assert stale(server.ints(20)).item() == DraftFault.NO_ROOM
    assert not any(pool.any() for pool in old)
    assert all(pool.isnan().all() for pool in server.pools)
    server.drafter.release(0)
    server.start(0, 20)
    assert server.draft(0, 20) == expected


def test_each_group_has_its_own_table_and_needs_no_page_behind_its_window(rank, device, tmp_path):
    config = transformers.MistralConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=1,
        sliding_window=10,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    transformers.MistralForCausalLM(config).save_pretrained(tmp_path)
    own, paged = (Drafter(rank, tmp_path, slots=1, page_tokens=size) for size in (0, 4))
    assert [(layer.group, layer.window) for layer in paged.page_layers] == [
        (0, 10),
        (1, 0),
        (0, 10),
    ]
    tables = [shuffled_table(1, 12, device, seed) for seed in range(2)]
    pools = make_pools(paged, 4, 12, device)
    with pytest.raises(Error, match=r"pages\[1\] overlaps pages\[0\]"):
        paged.attach_pages([pools[0], pools[0], pools[2]], tables[0])
    stamps = torch.zeros(6, dtype=torch.int32, device=device)
    with pytest.raises(Error, match="stamps has shape"):
        paged.attach_pages([pools[0][:6], pools[1], pools[2][:6]], tables[0], stamps=stamps)
    paged.attach_pages(pools, tables)
    zero, position = torch.tensor([[0], [41]], device=device)
    for drafter in own, paged:
        drafter.add(0)
        drafter.insert(None, zero, zero, tokens=torch.arange(41, device=device))

    def draft(drafter):
        drafter.draft(Batch(zero, position, position, torch.ones(1, device=device), zero))
        outputs = drafter.outputs
        return int(torch.from_dlpack(outputs.faults)), torch.from_dlpack(outputs.probabilities)

    tables[0][0, :8] = -1  # position 41 sees 32 to 41
    fault, q = draft(paged)
    assert fault == DraftFault.NONE
    assert q.equal(draft(own)[1])
    for table, column in (tables[0], 8), (tables[1], 0):
        page, table[0, column] = int(table[0, column]), -1
        assert draft(paged)[0] == DraftFault.NO_CONTEXT
        table[0, column] = page


def test_misuse_is_refused_by_name(rank):
    server = LayerServer(rank)
    attach, pools, table = server.drafter.attach_pages, server.pools, server.table
    with pytest.raises(Error, match="one for each of page_layers"):
        attach([*pools, pools[0]], table)
    with pytest.raises(Error, match=r"pages\[1\] overlaps pages\[0\]"):
        attach([pools[0]] * len(pools), table)
    with pytest.raises(Error, match=r"pages\[1\] has shape"):
        attach([pools[0], *(pool[:2] for pool in pools[1:])], table)
    with pytest.raises(Error, match="there are 2 block tables"):
        attach(pools, [table, table])
    with pytest.raises(Error, match="stamps has shape"):
        attach(pools, table, stamps=server.stamps[:2])
    width = pools[0][0].numel()
    wide = torch.zeros(
        len(pools[0]), len(pools) * width, dtype=torch.bfloat16, device=server.device
    )
    with pytest.raises(Error, match=r"pages\[1\] overlaps pages\[0\]"):
        attach([wide[:, i * (width - 8) :][:, :width] for i in range(len(pools))], table)
    with pytest.raises(Error, match="stamps overlaps"):
        attach(wide.split(width, 1), table, stamps=wide.view(torch.int32)[:, -1])
    with pytest.raises(Error, match=r"pages\[0\] has strides"):
        attach([pool.transpose(1, 2) for pool in pools], table)
    attach(wide.split(width, 1), table)
    server.start(0, 8)
    assert server.fault(0, 8) is DraftFault.NONE
