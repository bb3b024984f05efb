"""Quantal dose-response curves and lethal doses."""
