"""The pool of child processes."""

import gc
import os

from veilmatch._common.children import Pool


def test_a_child_outlives_the_collection_of_a_reader_that_was_abandoned_in_a_cycle():
    def reader():
        with pool.borrowed() as child:
            yield child.call(os.getpid)

    pool = Pool()
    cycle = [reader()]
    pid = next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert list(reader()) == [pid]
