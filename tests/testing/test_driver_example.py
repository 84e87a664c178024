"""The driver in docs/drivers.md, read from the page and checked by the page's own test class."""

import re
import unittest
from pathlib import Path

from django.test import SimpleTestCase, override_settings

from django_jobs import Worker
from django_jobs.testing import contract, drain, travel
from tests.app.jobs.testing import flaky

PAGE = Path(__file__).parents[2] / "docs" / "drivers.md"

example = {"__name__": __name__}
for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
    exec(compile(block, str(PAGE), "exec"), example)


def test_the_example_passes_the_contract_under_unittest():
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(example["DictDriverTests"]).run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) > 100
    assert all("leaves out" in reason for _, reason in result.skipped)


class UnderPytest(contract.Storing, SimpleTestCase):
    """pytest sets up and tears down a unittest class in a way of its own."""

    def make_driver(self):
        return example["DictDriver"]()


def test_the_example_runs_jobs_in_a_drain_and_in_a_worker():
    with override_settings(JOBS={"default": {"DRIVER": example["DictDriver"]}}):
        handle = flaky.dispatch(1)
        assert [job.state for job in drain(raise_errors=False)] == ["scheduled"]
        travel(5)
        with Worker():
            assert handle.wait(20).result == 2
