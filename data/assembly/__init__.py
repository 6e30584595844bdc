"""From the files of one load to cache entries: their keys, and all that is done when one is missing."""
