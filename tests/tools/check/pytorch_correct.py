"""Ordinary PyTorch programs, in which there is nothing to find. Usage: pytorch_correct.py CASE"""

import os
import sys
import tempfile

import torch


def small_model():
    layers = torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(256, 8)
    return torch.nn.Sequential(*layers).cuda()


def captured(step, pool=None):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _kept_for_a_while = [step() for _ in range(2)]
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, pool):
        output = step()
    return graph, output


@torch.no_grad()
def graph():
    model, pool = small_model(), torch.cuda.graph_pool_handle()
    inputs = [torch.randn(rows, 256, device="cuda") for rows in (8192, 512, 1)]
    graphs = [captured(lambda x=x: model(x), pool) for x in inputs]
    while graphs:
        for each, _ in graphs:
            each.replay()
        torch.cuda.synchronize()  # unmapping does not wait for a replay
        del each, graphs[0]
        torch.cuda.empty_cache()


def training():
    """Large kernel parameters, with unused places that still point to the warm-up's memory."""
    encoder = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    image = torch.nn.Sequential(torch.nn.Conv2d(16, 64, 3), torch.nn.BatchNorm2d(64))
    model = torch.nn.ModuleList([torch.nn.Embedding(30000, 512), encoder, image]).cuda()
    optimizer, kept = torch.optim.Adam(model.parameters(), capturable=True), []
    for rows in (64, 32, 8):
        ids = torch.randint(30000, (rows, 128), device="cuda")
        pixels = torch.randn(rows, 16, 64, 64, device="cuda")

        def step(ids=ids, pixels=pixels):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=len(ids) != 32):
                text, pictures = encoder(model[0](ids)), torch.cat([image(pixels), image(pixels)])
            (text.float().square().mean() + pictures.transpose(1, 2).sum()).backward()
            optimizer.step()
            return [weight.grad for weight in model.parameters()]

        kept.append((*captured(step), step))
    torch.cuda.empty_cache()
    for each, *_ in kept:
        each.replay()


def tables():
    """A kernel's table of tensors has unused places, where an earlier graph's may linger."""

    def of_tensors(count):
        tensors = [torch.ones(2**22, device="cuda") for _ in range(count)]
        return *captured(lambda: torch.cat(torch._foreach_mul(tensors, 2))), tensors

    earlier, later = of_tensors(40), of_tensors(2)
    del earlier
    torch.cuda.empty_cache()
    later[0].replay()


def neighbours():
    """Memory that a graph does not use is freed, and it is wide enough to hold stray numbers."""

    def trainer():
        image = torch.nn.Sequential(torch.nn.Conv2d(16, 64, 3), torch.nn.GroupNorm(8, 64)).cuda()
        text = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()
        pixels, words = torch.randn(8, 16, 64, 64).cuda(), torch.randn(8, 128, 512).cuda()
        return lambda: (image(pixels).mT.amax(1).sum() + text(words).flip(1).std()).backward()

    step = trainer()
    with torch.cuda.stream(torch.cuda.Stream()):  # so that they share no segment with the step
        cache = [torch.empty(size, device="cuda") for size in [5 * 2**28] + [2**18] * 5000]
        other = trainer()
        other()
    replayed, _ = captured(step)
    del cache, other
    torch.cuda.empty_cache()
    replayed.replay()


def train(model):
    for _ in range(4):
        model(torch.randn(8, 256, device="cuda")).sum().backward()
        model.zero_grad()
        torch.cuda.empty_cache()


def graphed_callables():
    train(torch.cuda.make_graphed_callables(small_model(), (torch.randn(8, 256, device="cuda"),)))


def compiled():
    train(torch.compile(small_model()))


def reduce_overhead():
    train(torch.compile(small_model(), mode="reduce-overhead"))


def views():
    """The first piece launches nothing, and is captured all the same."""

    @torch.compile(mode="reduce-overhead")
    def step(x):
        rows = x.view(8, 8).t()
        torch._dynamo.graph_break()
        return rows + 1

    x = torch.ones(64, device="cuda")
    torch._dynamo.mark_static_address(x)
    for _ in range(4):
        step(x)


def one_of_two_ranks(rank, folder):
    os.environ.update(NCCL_HOSTID=str(rank), NCCL_SOCKET_IFNAME="lo")  # so that they share a card
    torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    x = torch.ones(1024, device="cuda")
    replayed, _ = captured(lambda: torch.distributed.all_reduce(x))
    replayed.replay()
    assert x[0] == 8
    del replayed
    torch.distributed.destroy_process_group()


def nccl():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_of_two_ranks, (folder,), nprocs=2)


def loader():
    """Forks after CUDA has started."""
    x = torch.zeros(4, device="cuda")
    replayed, _ = captured(lambda: x * 2)
    for batch in torch.utils.data.DataLoader(torch.ones(16), 4, num_workers=2, pin_memory=True):
        x.copy_(batch, non_blocking=True)
        replayed.replay()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    torch.cuda.synchronize()
