"""A network, a reward or a loss from the file that `--code` names. See docs/research.md."""
