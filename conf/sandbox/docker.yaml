backend: docker
