import compileall
import gc
import sys
from pathlib import Path

import pytest

import sidecar

# Under PYTHONDONTWRITEBYTECODE, every worker of every run would rewrite the assertions of every test anew.
sys.dont_write_bytecode = False


def pytest_sessionstart():
    """Many tests start the sidecar as a process. Under PYTHONDONTWRITEBYTECODE each would compile the source anew."""
    compileall.compile_dir(Path(sidecar.__file__).parent, quiet=2)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, to use the time in which a test waits for a timer, a process or the disk."""
    return (yield) + 1


def pytest_collection():
    """Imports make many objects and next to no garbage."""
    gc.disable()


def pytest_collection_finish():
    """What torch and the SDKs have loaded stays to the end. Each pass of the collector over it would stall a test."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    gc.enable()
