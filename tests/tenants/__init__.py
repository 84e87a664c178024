"""An app for a django-tenants project. tests/execution/test_django_tenants.py installs it in subprocesses."""
