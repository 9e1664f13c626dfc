"""Running something with several numbers of threads."""

import anyfloat as af


def assert_same_at_any_thread_count(function):
    usual = af.get_num_threads()
    results = set()
    try:
        for count in (1, 2, 5):
            af.set_num_threads(count)
            results.add(function().numpy().tobytes())
    finally:
        af.set_num_threads(usual)
    assert len(results) == 1
