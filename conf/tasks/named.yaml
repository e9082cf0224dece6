# Your own tasks: `tasks=PATH` chooses this file and sets the source.
source: ???
