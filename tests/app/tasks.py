"""Tasks as any app writes them. No worker imports this module until a job names it."""

import asyncio
import os
from importlib import import_module

import django

from tests.app.models import Order
from tests.support.ledger import record

PACKAGE = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
task = import_module(PACKAGE).task


@task
def add(a, b):
    return a + b


@task
def echo(*args, **kwargs):
    return {"args": args, "kwargs": kwargs}


@task(takes_context=True)
async def count_orders(context):
    await asyncio.sleep(0)
    return [context.task_result.id, await Order.objects.acount()]


@task(takes_context=True)
def succeed_on(context, attempt):
    if context.attempt < attempt:
        raise ValueError(f"attempt {context.attempt}")
    result = context.task_result
    return [result.status, succeed_on.get_result(result.id).status]


@task
def give_back(kind):
    return {"object": object(), "nan": float("nan"), "huge": "x" * 2**21}[kind]


@task(takes_context=True)
def die_once(context):
    if not context.task_result.errors:
        os._exit(1)


def plain():
    record("plain")


def _work():
    return "done"


renamed = task(_work)


class Reports:
    @task
    def build():
        return "built"
