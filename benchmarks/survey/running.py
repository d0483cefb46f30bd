"""Runs rows on two long-lived processes, one for scalemil and one for its peers, and on a local cluster."""

import logging
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from distributed import Client, LocalCluster

from benchmarks.harness import CORES, end_children
from benchmarks.survey.machine import Machine
from benchmarks.survey.measuring import WORKER_BUDGET, Outcome, Request, serve
from benchmarks.survey.rows import Row
from benchmarks.survey.subject import Subject

# A peer has clearly lost once it has taken this many times our slowest interface, and this long.
_PATIENCE, _LEAST_PEER_SECONDS = 2.5, 0.5
# Longer at the size that is plotted, so that more of its ratios are figures and not bounds.
_LEAST_PEER_SECONDS_AT_10X = 2.5
# A later peer is stopped at the best time so far, but a brief one gets the time for its repeats.
_BRIEF_SECONDS = 0.05
_SETUP_SECONDS = 120
# A job that the alarm cannot stop, in a library's own loop, is ended with its process this much later.
_GRACE_SECONDS = 2


class Worker:
    """Starts when first asked, and again after a crash or a job that would not stop."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.process = scratch, None

    def ask(self, request: Request) -> Outcome:
        if self.process is None:
            self.connection, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(
                target=serve, args=(theirs, self.scratch)
            )
            self.process.start()
            theirs.close()
        outcome, wait = (
            Outcome("crashed", note=f"not ready to start after {_SETUP_SECONDS} s"),
            _SETUP_SECONDS,
        )
        try:
            self.connection.send(request)
            while self.connection.poll(wait):
                if answer := self.connection.recv():
                    return answer
                outcome, wait = Outcome("timed out", request.cap), request.cap + _GRACE_SECONDS
        except (EOFError, ConnectionError):
            self.process.join()
            outcome = Outcome("crashed", note=f"the process ended with code {self.process.exitcode}")
        self.close()
        return outcome

    def close(self) -> None:
        if self.process and self.process.is_alive():
            end_children(self.process.pid)
            self.process.kill()
            self.process.join()
        self.process = None


class Survey(ExitStack):
    def __init__(self, scratch: Path, scale: float, cap: float, headroom: int) -> None:
        super().__init__()
        os.environ.setdefault("PYTHONWARNINGS", "ignore")  # for the workers: peers warn of every early stop
        self.scratch, self.scale, self.cap, self.headroom = scratch, scale, cap, headroom
        self.machine, self.ours, self.theirs = Machine.measure(), Worker(scratch), Worker(scratch)
        self.callback(self.ours.close)
        self.callback(self.theirs.close)

    @cached_property
    def _client(self) -> Client:
        cluster = LocalCluster(
            n_workers=max(2, CORES),
            threads_per_worker=1,
            memory_limit=WORKER_BUDGET,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(self.scratch),
            silence_logs=logging.CRITICAL,
        )
        return self.enter_context(Client(self.enter_context(cluster), set_as_default=False))

    def _own(self, request: Request, interface: str) -> Outcome:
        scheduler = self._client.scheduler.address if interface == "cluster" else None
        outcome = self.ours.ask(replace(request, interface=interface, scheduler=scheduler))
        if outcome.status in ("timed out", "crashed"):
            # Its tasks may still be running, and would slow the next row.
            self.ours.close()
            if scheduler:
                self._client.restart()
        return outcome

    def _fastest_peer(
        self, subject: Subject, request: Request
    ) -> tuple[str | None, Outcome | None, list[str]]:
        """Its name and outcome, and why any other could not run."""
        name, best, failures = None, None, []
        for peer in subject.peers:
            cap = max(best.seconds, _BRIEF_SECONDS) if best else request.cap
            outcome = self.theirs.ask(replace(request, peer=peer, cap=cap))
            if outcome.seconds is None:
                failures.append(f"{peer} failed: {outcome.note}")
            elif best is None or outcome.seconds < best.seconds:
                name, best = peer, outcome
        return name, best, failures

    def rows(self, subject: Subject, shape: str, interfaces: list[str]) -> Iterator[Row]:
        n_bags = subject.n_bags(shape, self.scale)
        request = Request(subject.name, shape, n_bags, "list", self.cap, self.headroom, self.scratch)
        outcomes = {interface: self._own(request, interface) for interface in interfaces}
        warm = [each.seconds for name, each in outcomes.items() if each.status == "ok" and name != "process"]
        least = _LEAST_PEER_SECONDS_AT_10X if shape == "10x" else _LEAST_PEER_SECONDS
        cap = max(least, _PATIENCE * max(warm, default=0))
        name, peer, failures = self._fastest_peer(subject, replace(request, cap=cap))
        for interface, own in outcomes.items():
            row = Row(
                subject.name, subject.kind, shape, interface, n_bags, own.status, own.seconds, own.cpu_seconds
            )
            row.order, row.accuracy, row.machine = subject.order, own.accuracy, str(self.machine)
            row.note = " ".join("; ".join(filter(None, [own.note, *failures])).split())[:300]
            if own.peak:
                row.peak_mb, row.budget_mb = own.peak / 1e6, own.budget / 1e6
            if interface == "process":
                row.against, row.their_seconds = "start-up limit", self.machine.start_seconds
            elif peer:
                row.against, row.their_seconds, row.their_status = name, peer.seconds, peer.status
                row.their_cpu_seconds, row.their_accuracy = peer.cpu_seconds, peer.accuracy
            elif own.work:
                row.against, row.their_seconds = self.machine.limit(*own.work)
            yield row
