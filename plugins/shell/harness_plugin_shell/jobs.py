"""Commands that go on in the background, and the `job` tool."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from harness_host import EventType, Key, Session, Tool, ToolError, ToolResult, shorten
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.settings import Settings

if TYPE_CHECKING:
    from harness_plugin_shell.process import Process
    from harness_plugin_shell.sandbox import Sandbox


class JobEvent(TypedDict):
    """A job has started or ended."""

    id: int
    command: str
    notice: str


JOB_STARTED = EventType[JobEvent]("shell.job_started")
JOB_ENDED = EventType[JobEvent]("shell.job_ended")
_JOBS = Key[dict[int, "Job"]]("shell.jobs")
_MOST_RUNNING = 20
_POLL_SECONDS = 0.05


@dataclass(eq=False, repr=False)
class Job:
    """A command of this process that outlives its call."""

    id: int
    command: str
    process: Process
    is_detached: bool  # its shell returned with the call, so the exit code is not the job's
    has_network: bool
    first_output: str = ""  # what its call returned, until `job` is first called: it may say that the job is ready

    @property
    def status(self) -> str:
        """How it stands, in words that follow "Job N"."""
        if not self.process.ended.is_set():
            return f"has been running for {time.monotonic() - self.process.started:.0f} s"
        if self.process.was_stopped:
            return "was stopped"
        return "has ended" if self.is_detached else f"has ended with exit code {self.process.exit_code}"


def running_jobs(session: Session) -> list[Job]:
    """The session's jobs that have not ended."""
    return [job for job in session.local.get(_JOBS, {}).values() if not job.process.ended.is_set()]


def check_room(session: Session) -> None:
    """Raises `ToolError` if the session may start no more jobs."""
    if len(running := running_jobs(session)) >= _MOST_RUNNING:
        raise ToolError(f"{len(running)} jobs are running. Stop one first: {', '.join(str(j.id) for j in running)}.")


def add_job(session: Session, command: str, process: Process, *, network: bool) -> Job:
    """Record a running command as the session's next job."""
    job = Job(len(session.events(JOB_STARTED)) + 1, command, process, process.returned.is_set(), network)
    session.local.setdefault(_JOBS, {})[job.id] = job
    session.append(JOB_STARTED, JobEvent(id=job.id, command=shorten(command, 80), notice=f"Job {job.id} has started."))
    return job


def news_of_jobs(session: Session) -> dict[str, str]:
    """A note for each job that has ended, or was lost with an earlier process, since the model last heard."""
    started, ended = session.events(JOB_STARTED), session.events(JOB_ENDED)
    if len(started) == len(ended):
        return {}
    jobs, known, notes = session.local.get(_JOBS, {}), {event.data["id"] for event in ended}, {}
    for id, command in ((event.data["id"], event.data["command"]) for event in started):
        if id not in known and (id not in jobs or jobs[id].process.ended.is_set()):
            lost = "was lost when the harness stopped, and may have done part of its work"
            notes[f"job {id}"] = _record_end(session, id, command, jobs[id].status if id in jobs else lost)
    return notes


def _record_end(session: Session, id: int, command: str, status: str) -> str:
    notice = f"Job {id} ({command}) {status}."
    if all(event.data["id"] != id for event in session.events(JOB_ENDED)):
        session.append(JOB_ENDED, JobEvent(id=id, command=command, notice=notice))
    return notice


class JobTool(Tool):
    """Reads, waits for and stops jobs. It acts only on what an approved command started."""

    name = "job"
    description = "Read a job's new output, after up to `wait` s for its end or `until` a text or port; or stop it."
    effects = ()
    idempotent = True
    timeout = math.inf
    needs = ("executor",)
    lean = False

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def execute(
        self, id: int, session: Session, wait: float = 0, until: str | int = "", stop: bool = False
    ) -> ToolResult:
        jobs = session.local.get(_JOBS, {})
        if id not in jobs:
            if 0 < id <= len(session.events(JOB_STARTED)):
                return ToolResult(data={"running": False}, text=f"[Job {id} ended when the harness stopped.]")
            raise ToolError(f"There is no job {id}. The jobs are: {', '.join(map(str, jobs)) or 'none'}.")
        job, process = jobs[id], jobs[id].process
        executor = session.executor
        assert isinstance(executor, LocalExecutor)
        seconds = min(wait or (self._settings.default_seconds(session) if until else 0), self._settings.max_seconds)
        process.on_progress = executor.progress_of(job.command)
        try:
            is_ready = await _wait(job, str(until or ""), seconds, executor.sandbox)
        finally:
            process.on_progress, job.first_output = None, ""
        if stop:
            await process.stop()
        if not (running := not process.ended.is_set()):
            _record_end(session, id, shorten(job.command, 80), job.status)
        await executor.settle(process)
        output = await executor.output_of(job.command, process)
        code = None if running or job.is_detached else process.exit_code
        data = {"running": running, "exit_code": code, "output": output, "waited": running}
        status = job.status
        if until:
            data["ready"] = is_ready
            status += f", and {'reached' if is_ready else 'did not reach'} {shorten(str(until), 80)!r}"
        return ToolResult(data=data, text=f"{output.rstrip()}\n[Job {id} {status}.]".lstrip("\n"))


async def _wait(job: Job, until: str, seconds: float, sandbox: Sandbox) -> bool:
    """Wait until the job ends, opens that port or prints that text. Says whether it did one of the last two."""
    from harness_plugin_shell.process import happens_within

    def is_ready() -> bool:
        port = re.fullmatch(r":?(\d{2,5})", until)
        if port and (ports := sandbox.listening_ports(network=job.has_network)) is not None:
            return int(port[1]) in ports
        return bool(until) and (until.lower() in job.first_output.lower() or job.process.output.holds(until))

    deadline = time.monotonic() + seconds
    while not is_ready() and (left := deadline - time.monotonic()) > 0:
        if await happens_within(min(left, _POLL_SECONDS) if until else left, job.process.ended):
            break
    return is_ready()
