"""Several runs of a study at once: on one device, on several, or both."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from multiprocessing import parent_process
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch

from vlssl.data.pixel_cache import PixelCache
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, WriteError, writing
from vlssl.runtime.spawning import ADD_GUARD, script_lacks_guard
from vlssl.studies.plan import PlannedRun, Study
from vlssl.studies.run_store import failure_file, is_finished
from vlssl.studies.running import run_jobs
from vlssl.training.stopping import SIGNALS


def named_devices(names: str) -> list[str]:
    """The devices in a comma-separated list, where "all" is every GPU. One that is absent is refused."""
    devices = names.lower().replace(",", " ").split()
    if devices == ["all"]:
        devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())] or ["auto"]
    for device in devices:
        processes.start(device)
    return devices


def _on_device(job: PlannedRun, device: str) -> PlannedRun:
    train = job.recipe.train
    train = train.model_copy(update={"device": device or train.device})
    return replace(job, recipe=job.recipe.model_copy(update={"train": train}))


def _stop_with_parent() -> None:
    """A parent that is killed outright passes no signal on, so the worker sends itself one."""
    parent = parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _work(pickled_study: bytes, device: str, sharing: int, log: Path, faults: "SimpleQueue[str]") -> None:
    """Take each job that no other process has. One that has just failed elsewhere is not tried again."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which passes it on once
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent may have been started with it ignored
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    processes.share_cores(sharing)
    study: Study = pickle.loads(pickled_study)
    cache = PixelCache(keeps_views=True)
    try:
        with (
            writing(log),
            log.open("a", 1, "utf-8") as file,
            redirect_stdout(file),
            redirect_stderr(file),
        ):
            for job in study.jobs:
                if not failure_file(job.recipe).exists():
                    run_jobs(study, [_on_device(job, device)], cache)
    except WriteError as error:  # the parent says it, once
        if faults.empty():
            faults.put(str(error))


def _exit_on_signal(number: int, frame: object) -> None:
    sys.exit(128 + number)


def run_together(study: Study, devices: list[str], each: int) -> int:
    """Train the study's jobs in `each` processes for each device, and count those that did not finish."""
    if script_lacks_guard():
        raise VlsslError(f"{ADD_GUARD}.")
    try:
        pickled_study = pickle.dumps(study)  # with any objects of the caller that its recipes hold
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise VlsslError(
            f"Your objects cannot be sent to other processes: {error}. Define them at the top of a file, "
            "with no lambda, or leave out `parallel` and `devices`."
        ) from error
    left = [job for job in study.jobs if not is_finished(job.recipe)]
    worker_devices = ((devices or [""]) * each)[: len(left)]  # "" leaves the choice to the recipe
    logs = study.root / "logs"
    with writing(study.root):
        logs.mkdir(parents=True, exist_ok=True)
        for job in left:
            failure_file(job.recipe).unlink(missing_ok=True)
    context = multiprocessing.get_context("spawn")
    faults: SimpleQueue[str] = context.SimpleQueue()
    workers = []
    for number, device in enumerate(worker_devices):
        arguments = (pickled_study, device, len(worker_devices), logs / f"{study.name}-{number}.log", faults)
        workers.append(context.Process(target=_work, args=arguments))
    say(f"Training {len(workers)} at a time. Their progress is in {logs}.")
    previous_handlers = {}
    for signal_number in SIGNALS:
        # Ctrl-C raises KeyboardInterrupt as it is, and a signal that is ignored, as under nohup, stays so.
        if signal_number != signal.SIGINT and signal.getsignal(signal_number) != signal.SIG_IGN:
            previous_handlers[signal_number] = signal.signal(signal_number, _exit_on_signal)
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:  # on a signal, each run saves a checkpoint and stops
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        for worker in [worker for worker in workers if worker.is_alive()]:
            worker.terminate()
        for worker in [worker for worker in workers if worker.pid]:
            worker.join()
    if not faults.empty():
        raise VlsslError(faults.get())
    failed = [job for job in left if failure_file(job.recipe).exists()]
    for job in failed:
        warn(f"{job.title} failed (see {failure_file(job.recipe)})")
    return len(failed) + sum(worker.exitcode != 0 for worker in workers)
