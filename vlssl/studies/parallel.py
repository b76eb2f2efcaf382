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

from vlssl.runtime import processes, user_objects
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, WriteError, writing
from vlssl.runtime.spawning import ADD_GUARD, script_lacks_guard
from vlssl.studies.plan import Run, Study
from vlssl.studies.running import failure_file, finished, run_jobs
from vlssl.training.kept_views import KeptViews
from vlssl.training.stopping import SIGNALS


def named_devices(names: str) -> list[str]:
    """Names between commas, where "all" is every GPU. One that this machine lacks is refused."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices = (
        (gpus or ["auto"]) if names.strip().lower() == "all" else names.lower().replace(",", " ").split()
    )
    for device in devices:
        processes.start(device)
    return devices


def _on(job: Run, device: str) -> Run:
    train = job.recipe.train
    train = train.model_copy(update={"device": device or train.device})
    return replace(job, recipe=job.recipe.model_copy(update={"train": train}))


def _stop_with_parent() -> None:
    """A parent that is killed outright passes no signal on, so the worker sends its own."""
    if parent := parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _work(
    study: Study, objects: bytes, device: str, sharing: int, log: Path, faults: "SimpleQueue[str]"
) -> None:
    """Take each job that no other process has. One that has just failed elsewhere is not tried again."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which passes it on once
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    processes.share_cores(sharing)
    views = KeptViews()
    try:
        with (
            user_objects.lending(pickle.loads(objects)),
            writing(log),
            log.open("a", 1, "utf-8") as file,
            redirect_stdout(file),
            redirect_stderr(file),
        ):
            for job in study.jobs:
                if not failure_file(job.recipe).exists():
                    run_jobs(study, [_on(job, device)], views)
    except WriteError as error:  # the parent says it, once
        if faults.empty():
            faults.put(str(error))


def run_together(study: Study, devices: list[str], each: int) -> int:
    """Train the study's jobs in `each` processes for each device, and count those that did not finish."""
    if script_lacks_guard():
        raise VlsslError(f"{ADD_GUARD}.")
    try:
        objects = pickle.dumps(user_objects.held())
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise VlsslError(
            f"Your objects cannot be sent to other processes: {error}. Define them at the top of a file, "
            "with no lambda, or leave out `parallel` and `devices`."
        ) from error
    left = [job for job in study.jobs if not finished(job.recipe)]
    places, logs = ((devices or [""]) * each)[: len(left)], study.root / "logs"
    with writing(study.root):
        logs.mkdir(parents=True, exist_ok=True)
        for job in left:
            failure_file(job.recipe).unlink(missing_ok=True)
    context = multiprocessing.get_context("spawn")
    faults: SimpleQueue[str] = context.SimpleQueue()
    workers = [
        context.Process(
            target=_work,
            args=(study, objects, device, len(places), logs / f"{study.name}-{number}.log", faults),
        )
        for number, device in enumerate(places)
    ]
    say(f"Training {len(workers)} at a time. Their progress is in {logs}.")
    # Ctrl-C raises KeyboardInterrupt as it is, and a signal that is ignored, as under nohup, stays so.
    fatal = [own for own in SIGNALS if own != signal.SIGINT and signal.getsignal(own) != signal.SIG_IGN]
    before = {own: signal.signal(own, lambda number, _: sys.exit(128 + number)) for own in fatal}
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    finally:  # on a signal, each run saves a checkpoint and stops
        for number, handler in before.items():
            signal.signal(number, handler)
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
