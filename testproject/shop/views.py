import json
from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.db.models import F
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from django_jobs import JobRecord, get_job, list_jobs
from django_jobs.exceptions import JobNotFound
from shop.forms import ImportForm, OrderForm, SignUpForm
from shop.jobs import SendWelcomeEmail, deliver_webhook, import_catalogue
from shop.models import Customer, Order, Product, Report, Upload

SHOWN = 8


class OutOfStock(Exception):
    pass


def home(request: HttpRequest, **refused: BaseForm) -> HttpResponse:
    context = {
        "sign_up_form": SignUpForm(),
        "order_form": OrderForm(),
        "import_form": ImportForm(),
        "customers": Customer.objects.order_by("-pk")[:SHOWN],
        "orders": Order.objects.select_related("customer", "product").order_by("-pk")[:SHOWN],
        "report": Report.objects.order_by("as_of").last(),
        "jobs": list_jobs(limit=SHOWN),
    }
    return render(request, "shop/home.html", context | refused, status=400 if refused else 200)


@require_POST
def sign_up(request: HttpRequest) -> HttpResponse:
    form = SignUpForm(request.POST, instance=Customer(endpoint_port=_own_port(request)))
    if not form.is_valid():
        return home(request, sign_up_form=form)
    with transaction.atomic():
        customer = form.save()
        SendWelcomeEmail.dispatch(customer)
    messages.success(request, f"Welcome, {customer.name}. An email is on its way.")
    return redirect("home")


@require_POST
def place_order(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return home(request, order_form=form)
    customer, product, quantity = (form.cleaned_data[name] for name in ("customer", "product", "quantity"))
    try:
        with transaction.atomic():
            Customer.objects.filter(pk=customer.pk).update(endpoint_port=_own_port(request))
            order = Order.objects.create(**form.cleaned_data, total=product.price * quantity)
            # With a tenant each, one customer's backlog cannot keep the others waiting.
            deliver_webhook.using(tenant=f"customer-{customer.pk}").dispatch(customer.pk, order.pk)
            in_stock = Product.objects.filter(pk=product.pk, stock__gte=quantity)
            if not in_stock.update(stock=F("stock") - quantity):
                raise OutOfStock  # undoes the order, and its job with it
    except OutOfStock:
        form.add_error("quantity", "We do not have that many. The order and its webhook were rolled back.")
        return home(request, order_form=form)
    messages.success(request, f"{order} is placed.")
    return redirect("home")


@require_POST
def repair_endpoint(request: HttpRequest, pk: int) -> HttpResponse:
    customer = get_object_or_404(Customer, pk=pk)
    customer.endpoint, customer.endpoint_port = Customer.Endpoint.STEADY, _own_port(request)
    customer.save(update_fields=["endpoint", "endpoint_port"])
    messages.success(request, f"{customer} is back up. Retry its failed jobs in the admin.")
    return redirect("home")


@csrf_exempt
@require_POST
def receive_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    """Plays the customer's server."""
    try:
        order = get_object_or_404(Order, customer=pk, pk=int(json.loads(request.body)["order"]))
    except (ValueError, TypeError, KeyError, OverflowError):
        return JsonResponse({"error": 'Send JSON such as {"order": 1}.'}, status=400)
    endpoint = order.customer.endpoint
    is_up = endpoint == Customer.Endpoint.STEADY or (
        endpoint == Customer.Endpoint.FLAKY and order.webhook_tries > 0
    )
    Order.objects.filter(pk=order.pk).update(webhook_tries=F("webhook_tries") + 1, acknowledged=is_up)
    return HttpResponse(status=204 if is_up else 503)


@require_POST
def start_import(request: HttpRequest) -> HttpResponse:
    form = ImportForm(request.POST, request.FILES)
    if not form.is_valid():
        return home(request, import_form=form)
    with transaction.atomic():
        handle = import_catalogue.dispatch(Upload.objects.create(text=form.cleaned_data["file"]))
    return redirect("show-import", handle.id)


def show_import(request: HttpRequest, job_id: UUID) -> HttpResponse:
    return render(request, "shop/import.html", {"job": _import_job(job_id)})


def import_progress(request: HttpRequest, job_id: UUID) -> HttpResponse:
    job = _import_job(job_id)
    return JsonResponse({"state": job.state, "progress": job.progress})


def _import_job(job_id: UUID) -> JobRecord:
    try:
        if (job := get_job(job_id)).name == "import-catalogue":
            return job
    except JobNotFound:
        pass
    raise Http404("There is no such import.")


def _own_port(request: HttpRequest) -> int:
    # From the server and not from a header, so that no visitor chooses where a webhook goes.
    return int(request.META["SERVER_PORT"])
