"""Input sizes: those the user asks for, one to run at, and all that a dynamic model allows."""
