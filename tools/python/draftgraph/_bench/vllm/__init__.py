"""The rows that run in vLLM: with its own DSpark drafter, and with ours."""
