import compileall
import gc
from pathlib import Path

import sidecar


def pytest_sessionstart():
    """Many tests start the sidecar as a process. Under PYTHONDONTWRITEBYTECODE each would compile the source anew."""
    compileall.compile_dir(Path(sidecar.__file__).parent, quiet=2)


def pytest_collection_finish():
    """What torch and the SDKs have loaded stays to the end. Each pass of the collector over it would stall a test."""
    gc.freeze()
