backend: bubblewrap
