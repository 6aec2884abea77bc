"""One representation of every tree ensemble."""
