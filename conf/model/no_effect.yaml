name: simulated
effect: false
