"""Carries out one search or synthesis for any agent: settings, plan, fingerprint and executors."""
