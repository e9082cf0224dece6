name: ray
address: auto
