"""Builds panels: candidates from models, rewrites and mutation, labelled by the verifier and selected for diversity."""

from rsi.mining.panel.builder import build_panel
from rsi.mining.panel.dataset_writer import PanelReport, build_panels
from rsi.mining.panel.manifest import PanelBuildManifest, PanelSettings

__all__ = ["PanelBuildManifest", "PanelReport", "PanelSettings", "build_panel", "build_panels"]
