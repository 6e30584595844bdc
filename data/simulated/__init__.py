"""A seeded market with a planted edge, in memory or as DBN files."""

from data.simulated.market import Simulation, simulated_market

__all__ = ["Simulation", "simulated_market"]
