"""Restricted and Deep Boltzmann Machines."""
