# Any other model: `model=PROVIDER/NAME` chooses this file and sets the name.
name: ???
