"""Turns run directories into tables for the terminal and for the report files, without importing torch."""
