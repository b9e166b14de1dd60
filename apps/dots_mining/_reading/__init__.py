"""Turns what users have into baskets.

A source becomes a table of cells (`sources`, `text`, `formats`, `frames`). Its title, header and
footer are found (`margins`). Each column of a sample is described by its contents (`profiles`), and
every reading that those allow gets a score (`long_form`, `row_forms`). The one that clearly wins
(`weighing`) is a plan, which `building` carries out on all the rows.
"""
