from importlib import import_module

from harness import QUEUE

import_module(f"queues.{QUEUE}")
