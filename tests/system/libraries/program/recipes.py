"""A recipe is source code that leaves an object in `x`, or raises."""

import random
import sys

import numpy as np


def build(source, names):
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
    namespace = dict(names)
    exec(source, namespace)
    return namespace["x"]
