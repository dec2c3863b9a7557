"""The algorithm DRAFTGRAPH of SGLang's --speculative-algorithm."""
