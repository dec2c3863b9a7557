"""The workloads of `doctor --full`, which need PyTorch and transformers."""
