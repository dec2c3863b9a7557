"""The method "draftgraph" of vLLM's --speculative-config. It is imported only once it is chosen."""

from draftgraph_servers._versions import expect_tested

expect_tested("vllm")
