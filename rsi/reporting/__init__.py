"""The HTML report and the MLflow mirror."""
