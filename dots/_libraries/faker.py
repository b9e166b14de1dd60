"""Faker's shared generator, which travels as the one behind `random.random` does."""

from dots._keys import registry

registry.process_objects["Random"].append(("faker.generator", "random"))
registry.carries("faker", r"Faker\.seed")
