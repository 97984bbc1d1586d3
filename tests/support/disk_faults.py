"""Full disks and killed processes for tests."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

resource = pytest.importorskip("resource", reason="needs fork and POSIX limits")


@contextmanager
def limit_file_size(byte_count):
    """Make every write beyond offset `byte_count` fail, as it would on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run_with_small_temporary_directory(directory, code, *arguments):
    """Run Python `code` with TMPDIR on a file system of 4 KiB, in a private mount namespace."""
    directory.mkdir()
    script = 'mount -t tmpfs -o size=4k tmpfs "$0" && TMPDIR="$0" exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", script, directory]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs Linux user namespaces to mount a small file system")
    command = [*prefix, sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def kill_self(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def run_in_child(function):
    """Call `function` in a forked process. Return 0, 1 if it raised, or minus the signal."""
    if (pid := os.fork()) == 0:
        try:
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
