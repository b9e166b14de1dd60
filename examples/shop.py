"""Writes orders.csv, a made-up shop's till export with a row for each item sold."""

import csv
import random

MEALS = [
    ["pasta", "tomato sauce", "parmesan"],
    ["bread", "butter", "jam"],
    ["tea", "milk", "biscuits"],
    ["tortillas", "beans", "salsa", "limes"],
]
OTHERS = ["apples", "bananas", "coffee", "eggs", "rice", "soap", "milk", "bread", "limes"]

generator = random.Random(1)
with open("orders.csv", "w", newline="") as file:
    rows = csv.writer(file)
    rows.writerow(["Order ID", "Product", "Quantity"])
    for order in range(1001, 6001):
        meal = [item for item in generator.choice(MEALS) if generator.random() < 0.7]
        for item in meal + generator.sample(OTHERS, 2):
            rows.writerow([order, item, generator.randint(1, 3)])
