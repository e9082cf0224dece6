"""Docker, bubblewrap and process backends behind one interface."""
