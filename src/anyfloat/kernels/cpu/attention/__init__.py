"""The attention problem on a CPU: an online softmax that never stores the scores."""
