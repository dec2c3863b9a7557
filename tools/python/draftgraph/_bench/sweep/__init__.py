"""`bench sweep`: the draft step beside vLLM's, at points that nobody has tuned to."""
