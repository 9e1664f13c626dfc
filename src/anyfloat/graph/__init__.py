"""The op graph of a traced call, and the passes that rewrite it."""
