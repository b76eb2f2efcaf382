import json
import platform
import subprocess
import sys

import pytest

# In a fresh process, since what an allocator gives back depends on all that it was asked for before.
SCRIPT = """
from resource import RUSAGE_SELF, getrusage
from vlssl.runtime.allocator import keeping_freed_memory

def page_faults():
    before = getrusage(RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**22 for _ in range(40)]
    return getrusage(RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory():
    inside = [page_faults(), page_faults()]
print([*inside, page_faults(), page_faults()])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes only glibc's allocator")
def test_freed_memory_is_reused_inside_and_given_back_afterwards():
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    first, again, *afterwards = json.loads(printed)
    assert 10 * again < min(first, *afterwards)
