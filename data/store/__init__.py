"""Built markets on disk, and which of them make a universe."""
