"""Figures. Importing this package loads matplotlib, so do it only where a figure is drawn."""
