"""The PyTorch baselines. Only a worker process imports these modules."""
