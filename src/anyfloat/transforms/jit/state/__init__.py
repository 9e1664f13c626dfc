"""The Python state that a capture depends on.

A call is a function of what its code can reach, if all that code is known. `profiling` notes each Python
function that runs, `reachable` follows the names that `bytecode` finds in it, and `snapshot` keeps what was
found. A replay is allowed while the snapshot holds. So a call that changes it is never replayed, and nor is
one that can reach anything which `trust` does not vouch for.
"""
