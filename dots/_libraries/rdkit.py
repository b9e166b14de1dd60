"""RDKit's molecules and reactions, whose pickles leave out their properties and some digits."""

from typing import Any

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting
from dots._libraries import when_imported


@when_imported("rdkit.Chem.rdchem")
def _molecules(chem: Any) -> None:
    options = chem.PropertyPickleOptions
    everything = options.AllProps | options.CoordsAsDouble

    def reduce(thing: Any) -> Any:
        if (kind := type(thing)).__module__ not in (chem.__name__, "rdkit.Chem.rdChemReactions"):
            return _as_subclass, (kind, thing.ToBinary(everything)), vars(thing) or None
        return kind, (thing.ToBinary(everything),), vars(thing) or None

    register_setting(
        "RDKit's properties to pickle",
        lambda: int(chem.GetDefaultPickleProperties()),
        lambda flags: chem.SetDefaultPickleProperties(flags or 0),
        chem.__name__,
    )
    register(chem.Mol, reduce=reduce)
    register("rdkit.ChemicalReaction", reduce=reduce)


def _as_subclass(kind: Any, data: bytes) -> Any:
    base = next(x for x in kind.__mro__ if x.__module__.startswith("rdkit.Chem.rd"))
    base.__init__(made := kind.__new__(kind), data)
    return made


carries("rdkit", r"(RDLogger|rdBase)\..*|Chem\.(SetDefaultPickleProperties|Draw\..*)")
