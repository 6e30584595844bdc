"""What earlier releases stored, brought up to date as it is opened. No other code knows of them.

Each reader passes what it has read through here, and from then on sees today's format. No file that a release
wrote is changed. docs/promises.md lists the formats.
"""
