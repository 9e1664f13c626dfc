"""The Tensor, the one `apply` that every op goes through, and the tape."""
