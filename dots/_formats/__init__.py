"""Reads what earlier releases stored. Nothing else in a program or a slot knows of that."""
