"""PyTorch programs with one fault each. Usage: pytorch_faults.py CASE [fixed]"""

import sys
import threading

import torch


def escaped_work(fixed):
    x, side, graph = torch.ones(64, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        captured = torch.cuda.current_stream()
        if fixed:
            side.wait_stream(captured)
        with torch.cuda.stream(side):
            x.mul_(2)  # fault: escaped_work
        if fixed:
            captured.wait_stream(side)
    graph.replay()


def empty_graph(fixed):
    x, side, graph = torch.ones(64, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side if fixed else None), torch.cuda.stream(side):
        x.mul_(2)  # fault: empty_graph
    graph.replay()


def unjoined(fixed):
    x, side, graph = torch.ones(64, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fault: unjoined
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.mul_(2)
        if fixed:
            torch.cuda.current_stream().wait_stream(side)
    graph.replay()


def unsafe_call(fixed):
    x, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = x.sum()
        if not fixed:
            print(total.item())  # fault: unsafe_call
    graph.replay()
    assert total.item() == 64


def foreign_thread(fixed):
    x, event, graph = torch.ones(64, device="cuda"), torch.cuda.Event(), torch.cuda.CUDAGraph()
    event.record()

    def poll():
        event.query()  # fault: foreign_thread

    with torch.cuda.graph(graph, capture_error_mode="thread_local" if fixed else "global"):
        x.mul_(2)
        poller = threading.Thread(target=poll)
        poller.start()
        poller.join()
    graph.replay()


def stale_pointer(fixed):
    held, graph = [torch.ones(2**24, device="cuda")], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        held[0].mul_(2)  # fault: stale_pointer
    graph.replay()
    if not fixed:
        held.clear()
    torch.cuda.empty_cache()
    graph.replay()


def freed_weights(fixed):
    """cuBLAS keeps its pointers deep inside one parameter."""
    # Two, since the odd address is taken for a number.
    held = [torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
    x, graph = held[0][:64].clone(), torch.cuda.CUDAGraph()
    x @ held[0] @ held[1]
    with torch.cuda.graph(graph):
        x @ held[0] @ held[1]  # fault: freed_weights
    if not fixed:
        held.clear()
    torch.cuda.empty_cache()
    graph.replay()


def freed_cache(fixed):
    """So does indexing, between its dimensions and its indices."""
    held = [torch.ones(4096, 64, 64, device="cuda") for _ in range(2)]
    slots, graph = torch.arange(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        held[0][slots, slots] = held[1][slots, slots]  # fault: freed_cache
    if not fixed:
        held.clear()
    torch.cuda.empty_cache()
    graph.replay()


if __name__ == "__main__":
    globals()[sys.argv[1]](fixed=len(sys.argv) > 2)
    torch.cuda.synchronize()
