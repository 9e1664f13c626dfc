"""Schedules for all GPUs: a workgroup is many threads with shared memory, and memory is 32-bit words.

How work is cut depends on shapes alone. No thread loops more than some ten thousand times, since some drivers
silently end a shader's loops after 65,535 rounds, and a display's watchdog ends long dispatches.
"""
