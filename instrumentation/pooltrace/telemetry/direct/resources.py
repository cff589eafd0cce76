"""Finds the resource of a provider, or of a process that has none."""

import os
import sys
from contextlib import suppress
from typing import Any

from opentelemetry.sdk import resources
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource

from pooltrace.telemetry.direct.compat import UnsupportedSetup, private


def instance_id_made_here() -> str | None:
    """The id that the SDK has generated in this very process, if any."""
    with suppress(UnsupportedSetup):
        if private(resources, "_service_instance_id_pid", in_older=None) == os.getpid():
            return str(private(resources, "_service_instance_id"))
    return None


def detect_resource() -> Resource:
    """`Resource.create` starts threads, which fails once Python is exiting. So this avoids it if it can."""
    if os.environ.get("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "").strip():
        return Resource.create()
    try:
        resource: Resource = private(resources, "_DEFAULT_RESOURCE")
    except UnsupportedSetup:
        return Resource.create()
    for name in ("ServiceInstanceIdResourceDetector", "OTELResourceDetector"):
        if detector := getattr(resources, name, None):
            resource = resource.merge(detector().detect())
    if resource.attributes.get(resources.SERVICE_NAME):
        return resource
    unnamed = f"unknown_service:{os.path.basename(sys.executable or 'python')}"
    return resource.merge(Resource({resources.SERVICE_NAME: unnamed}))


def resource_of(provider: Any) -> Resource | None:
    with suppress(UnsupportedSetup):
        if isinstance(provider, MeterProvider):
            provider = private(provider, "_sdk_config")
    resource = getattr(provider, "resource", None)
    return resource if isinstance(resource, Resource) else None
