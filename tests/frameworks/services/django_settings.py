import json
import os

ALLOWED_HOSTS = ["127.0.0.1"]
DATABASES = {"default": json.loads(os.environ["DATABASE"])}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django.contrib.postgres"]
MIDDLEWARE = []
ROOT_URLCONF = "django_site"
SECRET_KEY = "only for the tests"
