"""Start watching a process of `cudagraph-inspector run` when it first imports a GPU library."""

from .. import emulator
from ..watching.jobs.channel import Settings
from ..watching.jobs.member import Member
from .api.verifying import verify_if_due


def join(job: str) -> Member:
    settings = Settings.of_job(job)
    if settings.emulate:
        emulator.install(settings.devices)
    return Member(job, verify_if_due if settings.verify else None)
