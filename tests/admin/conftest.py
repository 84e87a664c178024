import pytest
from django.contrib.auth.models import Permission
from django.test import Client


@pytest.fixture
def staff(store, django_user_model):
    """Makes a client for a member of staff with just these permissions."""

    def make(*codenames):
        user = django_user_model.objects.create_user("-".join(["staff", *codenames])[:150], is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=each) for each in codenames])
        client = Client()
        client.force_login(user)
        return client

    return make
