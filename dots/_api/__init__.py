"""The public names: docstrings and checks. The mechanisms are in the layers below."""
