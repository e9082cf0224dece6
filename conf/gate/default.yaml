alpha: 0.05
