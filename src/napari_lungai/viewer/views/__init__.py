"""Slice, multiplanar and prior views."""
