"""Readers for the files that users bring: pictures, calibration text and evaluation cases."""
