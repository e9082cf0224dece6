"""A released strategy, and the agents that Harbor and TestPrism load."""
