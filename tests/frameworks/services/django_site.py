"""A Django site: its model, views and applications."""

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection, models, transaction
from django.http import JsonResponse
from django.urls import path

wsgi = get_wsgi_application()
asgi = get_asgi_application()


class Book(models.Model):
    title = models.TextField()

    class Meta:
        app_label = "shelf"


def reset(_request):
    with connection.schema_editor() as editor:
        editor.execute("DROP TABLE IF EXISTS shelf_book")
        editor.create_model(Book)
    return JsonResponse({})


def add(request):
    with transaction.atomic():
        Book.objects.create(title=request.GET["title"])
    return JsonResponse({})


async def count(_request):
    return JsonResponse({"books": await Book.objects.acount()})


urlpatterns = [path("reset", reset), path("add", add), path("count", count)]
