#!/usr/bin/env python
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # In place of tests/, whose folders could shadow installed packages.
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.settings")

    from django.core.management import execute_from_command_line

    execute_from_command_line()
