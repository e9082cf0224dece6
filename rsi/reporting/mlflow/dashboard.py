"""Serves MLflow's UI for the tracking store on the loopback interface."""

import logging
import os
import socket
import warnings
from collections.abc import Callable

from rsi.core.errors import InputError
from rsi.core.git import strip_credentials
from rsi.reporting.mlflow import tracking_store

HOST = "127.0.0.1"  # the UI has no login
DISABLED_FEATURES = ("MLFLOW_CONFIGURE_LOGGING", "MLFLOW_ENABLE_AI_GATEWAY", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION")


def serve_dashboard(
    port: int = 5000, tracking_uri: str | None = None, on_ready: Callable[[str], None] | None = None
) -> None:
    """Serve until interrupted, after calling `on_ready` with the URL. Port 0 selects a free port."""
    uri = tracking_store.resolve_tracking_uri(tracking_uri)
    if tracking_store.is_server(uri):
        raise InputError(f"runs are mirrored to the MLflow server {strip_credentials(uri)}; open that in a browser")
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot serve on port {port}; choose another ({error})") from error
    # `mlflow server` configures its workers with these. It would start several, and job runners: gigabytes of memory.
    os.environ.update(_MLFLOW_SERVER_FILE_STORE=uri, _MLFLOW_SERVER_REGISTRY_STORE=uri)
    os.environ.update(_MLFLOW_SERVER_ARTIFACT_ROOT=str(tracking_store.get_artifact_root(uri)))
    os.environ.update(tracking_store.OFFLINE_VARIABLES | dict.fromkeys(DISABLED_FEATURES, "false"))
    with listener:
        with warnings.catch_warnings(action="ignore"):  # about MLflow's own use of its libraries
            import uvicorn
            from mlflow.server.fastapi_app import app
            from starlette.responses import Response
            from starlette.routing import Mount

        # MLflow's assistant would let any visitor call models and start coding agents as this user.
        app.router.routes.insert(0, Mount("/ajax-api/3.0/mlflow/assistant", Response(status_code=404)))
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs an error for each artifact that is viewed
        tracking_store.create_store(uri)
        if on_ready:
            on_ready(f"http://{HOST}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2)).run([listener])
