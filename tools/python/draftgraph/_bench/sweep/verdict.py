"""What a sweep's results amount to."""

from draftgraph._bench.report import Result

LARGEST_STEP = 0.1


def share_of_vllm(result: Result) -> float | None:
    return result.ms / result.vllm_ms if result.ms and result.vllm_ms else None


def step_of(result: Result) -> float | None:
    """What the larger of the two neighbouring batches adds, as a share of the smaller's time."""
    if not (result.ms and result.neighbour_ms and result.neighbour_batch):
        return None
    if result.neighbour_batch > result.batch:
        return result.neighbour_ms / result.ms - 1
    return result.ms / result.neighbour_ms - 1


def _against_vllm(results: list[Result]) -> list[str]:
    shares = [(result, share) for result in results if (share := share_of_vllm(result))]
    slower = [
        f"  {result.name}: {share - 1:.1%} slower; {result.title}"
        for result, share in shares
        if share > 1
    ]
    lines = []
    if slower:
        lines = [f"SLOWER than vLLM at {len(slower)} of {len(shares)} points:", *slower]
    elif shares:
        closest, share = max(shares, key=lambda pair: pair[1])
        lines = [
            f"Slower than vLLM at none of {len(shares)} points. The closest is {closest.name}, "
            f"at {share:.0%} of its time."
        ]
    if missing := len(results) - len(shares):
        lines.append(f"NOT COMPARED with vLLM at {missing} of {len(results)} points.")
    return lines


def _between_batches(results: list[Result]) -> list[str]:
    steps = [(result, step) for result in results if (step := step_of(result)) is not None]
    steep = [
        f"  {result.name}: {step:+.1%} beside batch {result.neighbour_batch}; {result.title}"
        for result, step in steps
        if abs(step) > LARGEST_STEP
    ]
    what = f"of over {LARGEST_STEP:.0%} between neighbouring batches"
    if steep:
        return [f"A STEP {what} at {len(steep)} of {len(steps)} points:", *steep]
    return [f"No step {what} at any of {len(steps)} points."] if steps else []


def verdict(results: list[Result]) -> list[str]:
    return _against_vllm(results) + _between_batches(results)
