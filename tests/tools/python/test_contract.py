"""The first four tests of the core contract in docs/capture.md, from Python with no GPU."""

import pytest

from draftgraph import CaptureContext, Error
from embedding_support import Server

KEY = "draft", [1]


class Ranks:
    def __init__(self, devices):
        self.devices = devices
        self.group = devices.group([0, 1])
        self.streams_made = [call.device for call in devices.calls("create_stream")]
        self.servers = self.group.run(Server)
        self.group.run(lambda rank: self.servers[rank.index].start(0, 4))
        devices.clear()
        self.drafts = self.group.run(lambda rank: self.servers[rank.index].draft(0, 4))
        self.launches_each = len(devices.launches()) // 2
        devices.clear()

    def step(self, index):
        server = self.servers[index]
        return lambda: server.drafter.draft(server.batch(0, 4))

    def capture(self, index, body=None, stream=None):
        self.servers[index].drafter.capture(*KEY, body or self.step(index), stream)

    def seen(self):
        return [(launch.device, launch.captured) for launch in self.devices.launches()]

    def replay(self, rank):
        server = self.servers[rank.index]
        server.output("tokens").zero_()
        server.drafter.replay(*KEY)
        return server.results()


@pytest.fixture
def ranks(virtual_devices):
    return Ranks(virtual_devices)


def test_pair_capture(ranks, virtual_devices):
    ranks.capture(0)
    ranks.capture(1)
    assert ranks.streams_made == [0, 1]
    assert virtual_devices.calls("create_stream") == []
    assert [call.device for call in virtual_devices.calls("begin_capture")] == [0, 1]
    assert ranks.launches_each > 0
    assert ranks.seen() == [(0, True)] * ranks.launches_each + [(1, True)] * ranks.launches_each
    assert not CaptureContext.active()
    assert ranks.group.run(ranks.replay) == ranks.drafts


def test_wrong_stream(ranks):
    first, second = ranks.group.ranks
    with pytest.raises(Error, match="rank 1: expected capture"):
        CaptureContext(second).capture(ranks.step(1), first.stream)
    assert ranks.seen() == []
    assert not CaptureContext.active()

    ranks.group.run(lambda rank: ranks.step(rank.index)())
    each = ranks.launches_each
    assert sorted(ranks.seen()) == [(0, False)] * each + [(1, False)] * each


def test_ownership(ranks):
    with pytest.raises(Error, match="rank ownership"):
        ranks.capture(0, ranks.step(1))
    assert ranks.seen() == []
    assert not CaptureContext.active()


def test_worker_capture(ranks):
    for _ in range(2):
        ranks.group.run(lambda rank: ranks.step(rank.index)())
    ranks.capture(0)
    misplaced = ranks.group.ranks[0].stream
    with pytest.raises(Error, match="rank 1: expected capture"):
        ranks.capture(1, stream=misplaced)
    assert len(ranks.seen()) == 5 * ranks.launches_each
    assert ranks.seen()[-1] == (0, True)
    assert not CaptureContext.active()

    ranks.capture(1)
    assert ranks.group.run(ranks.replay) == ranks.drafts


def test_a_refusal_that_is_caught_still_fails_the_capture(ranks):
    def careless():
        with pytest.raises(Error):
            ranks.servers[0].drafter.draft(ranks.servers[0].batch(0, 4)._replace(anchors="none"))

    with pytest.raises(Error, match="anchors has type str"):
        ranks.capture(0, careless)
