"""`job.step()`: work that a rerun skips."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async

from django_jobs import payloads, validation
from django_jobs.exceptions import Fail, InvalidJob, InvalidPayload
from django_jobs.execution import saving
from django_jobs.execution.run import Run, Stop
from django_jobs.serialization import Encoder, decode, dumps

# A stored step is {"result": ...}, with this added if its caller awaited it.
_AWAITED = "awaited"


def step(run: Run, name: str, function: Callable[[], Any]) -> Any:
    name = validation.key(name, "A step's name")
    if not callable(function):
        raise InvalidJob(f"Step {name!r} takes a function, such as `lambda: work(x)`, not its result.")
    if done := run.checkpoint.steps.get(name):
        _refuse_repeat(run, name)
        is_awaited = iscoroutinefunction(function) or (done.get(_AWAITED) and _is_async(run))
        return sync_to_async(decode)(done.get("result")) if is_awaited else _decode(run, done.get("result"))
    run.raise_if_stopped()
    with saving.within(_scope(name)):
        result = function()
    if inspect.isawaitable(result):
        return _finish_async(run, name, result)
    _store(run, name, result, is_awaited=False)
    return result


async def _finish_async(run: Run, name: str, work: Awaitable[Any]) -> Any:
    with saving.within(_scope(name)):
        result = await work
    await sync_to_async(_store)(run, name, result, is_awaited=True)
    return result


def _store(run: Run, name: str, result: object, is_awaited: bool) -> None:
    checkpoint, limit = run.checkpoint, run.host.settings.max_payload_bytes
    try:
        done = {"result": Encoder(limit).encode(result)} | ({_AWAITED: True} if is_awaited else {})
        if (size := len(checkpoint.dump()) + len(dumps(done))) > limit:
            raise InvalidPayload(f"with the other steps, {payloads.over_limit(size, limit)}")
    except InvalidPayload as error:
        # A retry would do the step again and fail in the same way.
        raise Fail(f"Cannot store the result of step {name!r}: {error}.") from None

    def change() -> None:
        saving.count_use(run, _scope(name))
        checkpoint.steps[name] = done
        for loop in [each for each in checkpoint.cursors if each.startswith(_scope(name))]:
            del checkpoint.cursors[loop]

    saving.save(run, change)
    if run.asked is Stop.LOST:
        run.raise_if_stopped()


def _decode(run: Run, stored: Any) -> Any:
    # Through the host, since fetching a model is a query and this may be an event loop.
    return run.host.ask(lambda driver: decode(stored))


def _refuse_repeat(run: Run, name: str) -> None:
    if saving.count_use(run, _scope(name)):
        raise Fail(
            f"This job has two steps named {name!r}, and would skip the second. Name each its own way."
        )


def _is_async(run: Run) -> bool:
    return bool(run.definition and run.definition.is_async)


def _scope(name: str) -> str:
    return f"step {dumps(name)}/"
