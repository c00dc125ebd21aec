"""Runs tasks side by side in processes, which take turns at what they cannot share.

Each process has a pipe to the parent, through which it asks for turns and sends its results. So one
that fails, hangs or dies costs only its own task.
"""

import contextlib
import ctypes
import enum
import gc
import math
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from faulthandler import register as dump_traceback_on
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any


class Turn(enum.Enum):
    """The values are the most seconds that a turn may take on a GPU."""

    SHARE = 300  # uses the device beside others; Faltung's first step compiles in it
    TRACE = 15  # has the device to itself, briefly
    TIME = 20  # the same, and all other processes are stopped
    SEARCH = 75  # has the device to itself for long, and so comes last


SEATS = 6  # shared turns at a time, which bounds the device's memory
PATIENCE = 6  # seconds for which a brief turn lets new shared ones pass, so that these overlap
SPARE_RANK = 2  # from this on, a search keeps a better rank waiting no longer than that
LULL = 0.3  # seconds that a search waits, since one turn of a process often follows another
LAST_CALL = 35  # seconds before the deadline from which a search gives way to a better rank


class Link:
    """A task's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.rank = pipe, 0

    def send(self, result: Any) -> None:
        self.pipe.send(("result", result))

    @contextlib.contextmanager
    def turn(self, turn: Turn) -> Iterator[None]:
        self.pipe.send(("want", (turn, self.rank)))
        self.pipe.recv()
        try:
            yield
        finally:
            self.pipe.send(("done", None))


@dataclass(frozen=True)
class Task:
    name: str
    work: Callable[[Link], None]
    preload: Callable[[], None]  # runs in the parent, so that all later processes inherit it


@dataclass(eq=False)
class _Worker:
    task: Task
    process: BaseProcess
    pipe: Connection
    turn: Turn | None = None
    granted: bool = False
    rank: int = 0
    since: float = field(default_factory=time.monotonic)

    def signal(self, number: signal.Signals) -> None:
        """To its compilers too."""
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def _serve(work: Callable[[Link], None], pipe: Connection) -> None:
    os.setpgid(0, 0)
    dump_traceback_on(signal.SIGUSR1)
    work(Link(pipe))
    pipe.send(("finished", None))
    pipe.recv()  # the parent ends it, which is quicker than Python's own way


def _driver_is_initialised() -> bool:
    """Then a forked process cannot use the GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


class Pool:
    def __init__(self, processes: int, deadline: float, limits_turns: bool) -> None:
        """The deadline is by time.monotonic."""
        self.processes, self.deadline, self.limits_turns = processes, deadline, limits_turns
        self.workers: list[_Worker] = []
        self.losses: list[tuple[Task, str]] = []
        self.idle_since = 0.0

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Starts the tasks in order. Gives what they send, or a string that says how one died."""
        queue = deque(tasks)
        try:
            while (queue or self.workers) and time.monotonic() < self.deadline:
                starts = bool(queue) and len(self.workers) < self.processes
                if starts and not self._holders(Turn.TIME):
                    self._start(queue.popleft())
                    yield from self._listen(0)
                else:
                    yield from self._listen(LULL / 3)
                self._end_overdue()
                self._grant(may_time=not starts)
                yield from self._take_losses()
            self._end(self.workers, "it was still at work at the deadline", traceback=True)
            yield from self._take_losses()
        finally:
            self._end(self.workers)

    def _start(self, task: Task) -> None:
        task.preload()
        gc.freeze()  # or each process would copy the parent's pages by collecting
        context: Any = multiprocessing.get_context("spawn" if _driver_is_initialised() else "fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(task.work, theirs))
        process.start()
        theirs.close()
        self.workers.append(_Worker(task, process, ours))

    def _listen(self, seconds: float) -> Iterator[tuple[Task, Any]]:
        """Not to stopped processes: one may have sent half of a message, which would never end."""
        running = self._holders(Turn.TIME) or list(self.workers)
        wait([worker.pipe for worker in running], seconds)
        for worker in running:
            while worker in self.workers and worker.pipe.poll():
                try:
                    kind, content = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.process.join(1)
                    self._end([worker], f"it died with the status {worker.process.exitcode}")
                    break
                if kind == "result":
                    yield worker.task, content
                elif kind == "want":
                    (worker.turn, worker.rank), worker.since = content, time.monotonic()
                elif kind == "done":
                    self._release(worker)
                else:
                    self._end([worker])

    def _holders(self, *turns: Turn) -> list[_Worker]:
        return [each for each in self.workers if each.granted and each.turn in turns]

    def _waiting(self, *turns: Turn) -> list[_Worker]:
        found = [each for each in self.workers if not each.granted and each.turn in turns]
        return sorted(found, key=lambda each: (each.rank, each.since))

    def _grant(self, may_time: bool) -> None:
        now = time.monotonic()
        if self._holders(Turn.TRACE, Turn.TIME, Turn.SEARCH):
            return
        brief = self._waiting(Turn.TRACE, Turn.TIME) if may_time else []
        patience = PATIENCE if now < self.deadline - LAST_CALL else 0
        if brief and not self._holders(Turn.SHARE):
            self._give(brief[0])
        elif all(now - each.since < patience for each in brief):
            for worker in self._waiting(Turn.SHARE)[: SEATS - len(self._holders(Turn.SHARE))]:
                self._give(worker)
            searches = self._waiting(Turn.SEARCH)
            if searches and not self._holders(Turn.SHARE) and now - self.idle_since > LULL:
                self._give(searches[0])

    def _give(self, worker: _Worker) -> None:
        if worker.turn is Turn.TIME:
            self._signal_others(worker, signal.SIGSTOP)
        worker.granted, worker.since = True, time.monotonic()
        with contextlib.suppress(OSError):  # if it has died, listening tells
            worker.pipe.send(None)

    def _release(self, worker: _Worker) -> None:
        if worker.granted and worker.turn is Turn.TIME:
            self._signal_others(worker, signal.SIGCONT)
        if worker.granted:
            self.idle_since = time.monotonic()
        worker.turn, worker.granted = None, False

    def _signal_others(self, worker: _Worker, number: signal.Signals) -> None:
        for other in self.workers:
            if other is not worker:
                other.signal(number)

    def _end_overdue(self) -> None:
        now = time.monotonic()
        for worker in self._holders(*Turn):
            assert worker.turn
            if worker.turn is Turn.SEARCH and self._must_give_way(worker, now):
                self._end([worker], "it gave way to a better rank")
            elif self.limits_turns and now - worker.since > worker.turn.value:
                self._end([worker], f"its turn took over {worker.turn.value} s", traceback=True)

    def _must_give_way(self, searcher: _Worker, now: float) -> bool:
        """Without a deadline, nobody does."""
        waits = [
            now - max(each.since, searcher.since)
            for each in self._waiting(*Turn)
            if each.rank < searcher.rank
        ]
        if not waits or self.deadline == math.inf:
            return False
        overstays = searcher.rank >= SPARE_RANK and max(waits) > PATIENCE
        return overstays or now > self.deadline - LAST_CALL

    def _end(self, workers: list[_Worker], why: str = "", traceback: bool = False) -> None:
        for worker in list(workers):
            if traceback:
                print(f"Where {worker.task.name} is, as {why}:", file=sys.stderr, flush=True)
                worker.signal(signal.SIGCONT)
                assert worker.process.pid
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.process.pid, signal.SIGUSR1)
                time.sleep(0.03)
            worker.signal(signal.SIGKILL)
            worker.process.kill()  # it may have no group yet
            self._release(worker)
            self.workers.remove(worker)
            worker.pipe.close()
            if why:
                self.losses.append((worker.task, why))

    def _take_losses(self) -> list[tuple[Task, str]]:
        losses, self.losses = self.losses, []
        return losses
