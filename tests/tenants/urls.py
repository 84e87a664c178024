from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from tests.app.models import Customer
from tests.tenants.jobs import welcome


@transaction.atomic
def sign_up(request):
    return HttpResponse(welcome.dispatch(Customer.objects.create(name=request.POST["name"])).id)


urlpatterns = [path("sign-up", sign_up)]
