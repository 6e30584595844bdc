"""The machines that trials run on: this one, or a Ray cluster's nodes."""
