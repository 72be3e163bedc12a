"""Scoring. The pipeline, the command line, evaluation and calibration all go through `Scorer`."""
