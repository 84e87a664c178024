"""Jobs for the tests, one module a topic. A worker loads them all.

So nothing here may declare a schedule: it would fire in every test. Put those in a module outside
this package and name it with `store.override(JOBS_MODULES=[...])`.
"""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
