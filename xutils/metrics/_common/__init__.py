"""Helpers that several families of metrics share."""
