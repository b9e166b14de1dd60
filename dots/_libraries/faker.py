"""Faker's shared generator, which travels as the one behind `random.random` does."""

from faker import generator

from dots._keys import registry
from dots._random import process

process.add_python("faker.generator", generator.random)
registry.process_objects["Random"].append(("faker.generator", "random"))
registry.carries("faker", r"Faker\.seed")
