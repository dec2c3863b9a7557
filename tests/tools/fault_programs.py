"""The cases of the programs in tests/sim/faults and tests/tools/check."""

# program, case, the rules that it breaks, words from the first finding
ON_ONE_DEVICE = [
    ("escaped_work", "stream", "escaped-work", "'scale' went to stream 2 on device 0"),
    ("escaped_work", "default-stream", "escaped-work", "the legacy stream"),
    ("empty_graph", "worker", "empty-graph", "recorded nothing"),
    ("capture_boundary", "unjoined", "capture-boundary", "stream 2 on device 0, forked by event 1"),
    ("capture_boundary", "eager-event", "capture-boundary", "wait for event 1, recorded outside"),
    ("capture_boundary", "finished-capture", "capture-boundary", "a capture that is over"),
    ("unsafe_call", "sync", "unsafe-call", "cudaStreamSynchronize"),
    ("unsafe_call", "allocate", "unsafe-call", "cudaMalloc"),
    ("unsafe_call", "destructor", "unsafe-call", "cudaFree"),
    ("foreign_thread", "allocate", "foreign-thread", "cudaMalloc was called on thread 2"),
    ("foreign_thread", "poll", "foreign-thread", "cudaEventQuery"),
    ("stale_pointer", "freed", "stale-pointer", "'scale' in a replayed graph"),
    ("stale_pointer", "reused", "stale-pointer", "allocation 1 "),
    ("stale_pointer", "host-freed", "stale-pointer", "on the host) after it was freed"),
    ("stale_pointer", "unregistered", "stale-pointer", "after it was unregistered"),
    ("stale_pointer", "stream-ordered", "stale-pointer", "uses allocation 5"),
    ("stream_race", "copy", "stream-race", "bytes 16 to 31"),
    ("stream_race", "kernel", "stream-race", "'scale'"),
    ("stream_race", "never-waited-for", "stream-race", "bytes 16 to 31"),
    ("graph_budget", "outputs", "graph-budget", "instantiated graphs"),
]
ON_TWO_DEVICES = [
    (
        "wrong_device",
        "capture",
        "wrong-device empty-graph",
        "device 1 while this thread was capturing stream 1",
    ),
    ("wrong_device", "launch", "wrong-device", "with device 0 current"),
    ("peer_mapping", "kernel", "peer-mapping", "from device 0 to device 1"),
    ("unprimed", "connection", "unprimed", "inside a capture"),
    ("rank_mismatch", "graph", "rank-mismatch", "replaying captured collective 2"),
    ("rank_mismatch", "eager", "rank-mismatch", "eagerly"),
    ("rank_mismatch", "count", "rank-mismatch", "rank 1 issued an all-reduce of 32 float32"),
    ("rank_mismatch", "never-matched", "rank-mismatch", "can never finish"),
    ("collective_order", "queued", "collective-order", "different orders"),
    ("collective_order", "waiting", "collective-order", "different orders"),
    ("teardown_order", "destroy", "teardown-order deadlock", "ncclCommDestroy waits for ever"),
    ("teardown_order", "abort", "teardown-order deadlock", "ncclCommAbort waits for ever"),
    ("nccl_rules", "absent", "deadlock", "rank 1 (which has not issued it)"),
    ("nccl_rules", "ungrouped-first-use", "deadlock", "must group its calls"),
    ("nccl_rules", "ungrouped", "ungrouped-collective", "ncclGroupStart"),
    ("nccl_rules", "half-captured", "rank-mismatch", "wholly captured or wholly eager"),
    ("nccl_rules", "unpolled", "escaped-work", "poll ncclCommGetAsyncError"),
]

# These live in the order of work on the GPU, which `check` does not follow.
UNSEEN_BY_CHECK = [
    fault for fault in ON_ONE_DEVICE if fault[0] == "stream_race" or fault[1] == "stream-ordered"
]
SEEN_BY_CHECK = [fault for fault in ON_ONE_DEVICE if fault not in UNSEEN_BY_CHECK]
# case, the rules that it breaks
IN_PYTORCH = [
    ("escaped_work", "escaped-work"),
    ("empty_graph", "escaped-work empty-graph"),
    ("unjoined", "capture-boundary"),
    ("unsafe_call", "unsafe-call"),
    ("foreign_thread", "foreign-thread"),
    ("stale_pointer", "stale-pointer"),
    ("freed_weights", "stale-pointer"),
    ("freed_cache", "stale-pointer"),
]
