"""Times the capture and replay of PyTorch models, to be run with and without `draftgraph check`."""

import statistics
import time

import torch
import transformers
from pytorch_correct import captured


def median_microseconds(graph, waits, replays=50):
    samples = []
    for _ in range(9):
        began = time.perf_counter()
        for _ in range(replays):
            graph.replay()
            if waits:
                torch.cuda.synchronize()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - began) / replays * 1e6)
    return statistics.median(samples)


@torch.no_grad()
def main():
    with torch.device("cuda"):
        model = transformers.GPT2Model(transformers.GPT2Config()).bfloat16().eval()
    for batch, tokens in ((1, 1), (8, 512)):
        ids = torch.zeros(batch, tokens, dtype=torch.long, device="cuda")
        for _ in range(2):  # the first loads libraries
            began = time.perf_counter()
            graph, _output = captured(lambda ids=ids: model(ids))
            capture = (time.perf_counter() - began) * 1e3
        print(
            f"GPT-2, {batch} x {tokens}: {median_microseconds(graph, False):.0f} us queued, "
            f"{median_microseconds(graph, True):.0f} us with a wait after each; "
            f"{capture:.0f} ms to warm up and capture"
        )


if __name__ == "__main__":
    main()
