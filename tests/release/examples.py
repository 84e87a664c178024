"""Runs a page's Python examples in a new project: `python -m tests.release.examples PAGE FOLDER`.

One that names its file is written there and imported. The others share a module, in the page's order.
Tests that they define are run too.
"""

import importlib
import os
import sys
import types
import unittest
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.test.utils import setup_test_environment

from tests import settings as stock
from tests.release.pages import fences


def start_project(folder):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    options = {name: getattr(stock, name) for name in dir(stock) if name.isupper()}
    options["INSTALLED_APPS"] = [app for app in stock.INSTALLED_APPS if app != "tests.app"]
    options["DATABASES"] = {
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "db.sqlite3"}
    }
    settings.configure(**options, JOBS_ALLOW_SHELL=True)
    django.setup()
    setup_test_environment()


def run(page):
    shared = sys.modules["examples"] = types.ModuleType("examples")
    shared.INSTALLED_APPS = []
    modules = [shared]
    for fence in fences(page):
        if fence.language != "python":
            continue
        if fence.file and not fence.file.endswith("settings.py"):
            Path(fence.file).parent.mkdir(parents=True, exist_ok=True)
            Path(fence.file).write_text(fence.text)
            importlib.invalidate_caches()
            modules.append(importlib.import_module(fence.file.removesuffix(".py").replace("/", ".")))
            if fence.file.endswith("urls.py"):
                settings.ROOT_URLCONF = modules[-1].__name__
        else:
            exec(compile("\n" * (fence.line - 1) + fence.text, str(page), "exec"), vars(shared))
    call_command("check", tags=["django_jobs"], fail_level="WARNING")
    return modules


def main():
    page, folder = map(Path, sys.argv[1:])
    start_project(folder)
    suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, run(page)))
    sys.exit(not unittest.TextTestRunner().run(suite).wasSuccessful())


if __name__ == "__main__":
    main()
