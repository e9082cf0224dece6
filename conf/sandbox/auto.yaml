backend: auto
