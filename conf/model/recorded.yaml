# Needs model.recording=FILE.
name: recorded
