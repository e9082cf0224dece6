"""One module for each command, with a `run(arguments, terminal)`, and the terminal that they write to."""
