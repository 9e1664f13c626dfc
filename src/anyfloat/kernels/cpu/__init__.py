"""Schedules for CPUs: a workgroup is a chunk of work for one thread, which works in SIMD lanes.

How work is cut depends on shapes alone, so results do not depend on the number of threads.
"""
