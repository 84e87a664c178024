from django.core.management import BaseCommand, call_command
from django.test import Client as Browser

from django_jobs import list_jobs
from tests.tenants.jobs import wander
from tests.tenants.models import Client, Domain


class Command(BaseCommand):
    help = "Make two tenants, and sign a customer up with each through its own site."

    def handle(self, **options):
        call_command("migrate_schemas", shared=True, verbosity=0)
        for schema in ("acme", "globex"):
            tenant = Client(schema_name=schema)
            tenant.save(verbosity=0)
            Domain.objects.create(tenant=tenant, domain=f"{schema}.test")
            wander.dispatch()
        for schema, name in (("acme", "Ada"), ("globex", "Grace")):
            response = Browser().post("/sign-up", {"name": name}, headers={"host": f"{schema}.test"})
            assert [job.id for job in list_jobs(tenant=schema)] == [response.content.decode()]
