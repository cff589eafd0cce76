import json
import os

DATABASES = json.loads(os.environ["UPSTREAM_DATABASES"])
TEST_RUNNER = "upstream_django.Runner"
SECRET_KEY = "only for tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False
