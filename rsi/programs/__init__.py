"""Programs as text: mutants, structural distance and varied inputs."""
