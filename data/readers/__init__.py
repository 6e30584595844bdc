"""From files to rows. The libraries that decode them are imported here, and only on a cache miss."""
