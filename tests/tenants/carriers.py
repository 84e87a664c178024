from django.db import connection
from django_tenants.utils import get_public_schema_name, get_tenant_model, schema_context, tenant_context


class Schema:
    def capture(self):
        return connection.schema_name

    def restore(self, name):
        if name == get_public_schema_name():
            return schema_context(name)
        return tenant_context(get_tenant_model().objects.get(schema_name=name))
