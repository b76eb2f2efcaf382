"""Real processes that skip 15 seconds of imports: each is forked from one that has only imported warm.py.

Use `subprocess` where the start itself is the point, or a variable that a library reads as it is imported.
"""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch


def _enter(environment, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)  # its own children then skip their imports too
    target(*arguments)


def process(target, args=(), env=None):
    """A `multiprocessing.Process` with one thread, in the present folder and environment plus `env`."""
    context = multiprocessing.get_context("forkserver")
    one_thread = {"OMP_NUM_THREADS": "1"}
    context.set_forkserver_preload(["warm"])
    with patch.dict(os.environ, one_thread, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))):
        forkserver.ensure_running()
    return context.Process(target=_enter, args=(os.environ | one_thread | (env or {}), target, args))


def _interpret(first, *rest):
    try:
        if first == "-m":
            sys.argv = list(rest)
            runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        elif first == "-c":
            sys.argv = [first, *rest[1:]]
            exec(rest[0], {"__name__": "__main__"})
        else:
            sys.argv = [first, *rest]
            runpy.run_path(first, run_name="__main__")
    except SystemExit as ending:  # torchrun waits for a forked worker to return
        if ending.code:
            raise


def _python(logs, arguments):
    os.setpgrp()
    for number, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    _interpret(*map(str, arguments))


def pythons(*commands, env=None, timeout=600):
    """`subprocess.run([sys.executable, *command], capture_output=True, text=True)` for all at once."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [[Path(folder, f"{i}.{name}") for name in ("out", "err")] for i in range(len(commands))]
        children = [process(_python, arguments, env) for arguments in zip(logs, commands, strict=True)]
        try:
            for child in children:
                child.start()
            for child in children:
                child.join(timeout)
        finally:
            for child in filter(lambda child: child.is_alive(), children):
                os.killpg(child.pid, 9)
                child.join()
        return [
            subprocess.CompletedProcess(command, child.exitcode, *(log.read_text("utf-8") for log in streams))
            for command, child, streams in zip(commands, children, logs, strict=True)
        ]


def python(*command, **options):
    return pythons(command, **options)[0]


@contextmanager
def serving(port, *arguments, env=None):
    """The process of `vlssl *arguments --port PORT`, once it listens. It is killed at the end."""
    server = process(_interpret, ["-m", "vlssl", *map(str, [*arguments, "--port", port])], env)
    server.start()
    try:
        while True:
            with socket.socket() as client:
                if not client.connect_ex(("127.0.0.1", port)):
                    break
            assert server.is_alive()
            time.sleep(0.05)
        yield server
    finally:
        server.kill()
        server.join()


def torchrun(options, *command):
    """The command with which PyTorch's own launcher runs `python *command`, in workers that it forks."""
    return ["-m", "torch.distributed.run", *options, "--start-method=fork", "--run-path", __file__, *command]


if __name__ == "__main__":
    _interpret(*sys.argv[1:])
