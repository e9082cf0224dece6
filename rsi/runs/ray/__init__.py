"""Rollouts on a Ray cluster. Nodes share no disk with the driver, which serves them budget, stages and files."""

from rsi.runs.ray.executor import RayExecutor

__all__ = ["RayExecutor"]
