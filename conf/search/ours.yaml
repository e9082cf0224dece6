method: ours
