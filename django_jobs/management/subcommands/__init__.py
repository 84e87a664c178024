"""The subcommands of `manage.py jobs`, in the order of its help."""

from django_jobs.management.parsing import Group
from django_jobs.management.subcommands import (
    changing,
    config,
    dead_letter,
    enqueueing,
    inspecting,
    overview,
    workers,
)

SUBCOMMANDS = (
    overview.status,
    inspecting.list_jobs,
    inspecting.show,
    inspecting.why,
    changing.cancel,
    overview.check_health,
    enqueueing.enqueue,
    dead_letter.list_failed,
    dead_letter.show,
    dead_letter.retry,
    dead_letter.forget,
    dead_letter.purge,
    workers.start,
    workers.stop,
    workers.list_workers,
    config.get,
    config.set_value,
    config.unset,
    changing.pause,
    changing.resume,
    overview.list_schedules,
    changing.prune,
)

GROUPS = {
    "failed": Group("List, retry and delete failed jobs.", aliases=["dlq"]),
    "worker": Group("Start, stop and list workers."),
    "config": Group("Read and change the stored retry policy."),
}
