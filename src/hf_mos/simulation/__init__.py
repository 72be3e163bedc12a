"""Seeded degradations of 16 kHz speech, for training data. Each keeps the length of its input."""

from hf_mos.simulation.simulator import Simulator

__all__ = ["Simulator"]
