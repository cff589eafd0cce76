"""The same application as a Celery task, with folders for a broker and results."""

import os

from celery import Celery
from served import work

folder = os.environ["QUEUE_FOLDER"]
app = Celery(broker="filesystem://", backend=f"file://{folder}/results")
app.conf.broker_transport_options = {
    "data_folder_in": f"{folder}/queue",
    "data_folder_out": f"{folder}/queue",
    "control_folder": f"{folder}/control",
    "polling_interval": 0.02,
}
app.conf.worker_prefetch_multiplier = 100
task = app.task(work, name="work")
