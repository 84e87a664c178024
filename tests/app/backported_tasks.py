"""As an app that supports Django 5.2 writes them, on any Django."""

from django_tasks import task


@task(takes_context=True, max_attempts=1)
def name_context(context):
    return type(context).__module__
