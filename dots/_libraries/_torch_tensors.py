"""Tensors, whose own pickles hold an address, and leave out their gradients and hooks.

A tensor on the processor counts and travels as a NumPy array over the same memory. So it gets what
arrays get: a slice takes only its own elements along, views stay views, a large one is mapped and
not copied, and writes to shared memory land. Any other tensor goes with its whole storage.
"""

import mmap
import pickle
import sys
import weakref
from typing import Any

import numpy
import torch

from dots._errors import DotsError
from dots._keys import memmaps
from dots._keys.registry import register
from dots._os import mappings

# An array must stay the same object for as long as a key or a pickle is being made of it.
_arrays: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By array.
_shown: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # Whether it is shared.
_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class _Memory:
    """Shows a storage to NumPy. `Tensor.numpy` would keep the storage from ever being resized."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self.__array_interface__ = {
            "data": (storage.data_ptr(), False),
            "shape": (storage.nbytes(),),
            "typestr": "|u1",
            "version": 3,
        }


class _SharedMemory(_Memory, memmaps.MaybeShared):
    pass


def _bytes_of(storage: Any) -> Any:
    if torch.cuda.is_initialized() and (storage.is_cuda or _is_pinned(storage)):
        _wait_for_cards()
    if storage.device.type != "cpu":
        storage = storage.cpu()
    if not storage.nbytes():
        return numpy.empty(0, numpy.uint8)
    if (found := _arrays.get(which := (storage.data_ptr(), storage.nbytes()))) is None:
        kind = _SharedMemory if _is_shared(storage) else _Memory
        found = _arrays[which] = numpy.asarray(kind(storage))
    return found


def _is_pinned(storage: Any) -> bool:
    if storage.device.type != "cpu":
        return False
    return bool(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).is_pinned())


def _wait_for_cards() -> None:
    """Another stream may still be writing, and so may a copy that does not block."""
    for card in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
        torch.cuda.synchronize(card)


def _is_shared(storage: Any) -> bool:
    if storage.is_shared():  # A DataLoader's batches are there only to reach this process.
        received = sys.modules["torch.multiprocessing.reductions"].shared_cache
        return all(each.cdata != storage._cdata for each in list(received.values()))
    if storage not in _shown and not storage.resizable():  # It is another's memory.
        mapping = mappings.shared_mapping(storage.data_ptr())
        # The driver pins memory in a mapping that it shares only with the card.
        _shown[storage] = bool(mapping and (mapping.file or not _is_pinned(storage)))
    return _shown.get(storage, False)


def _reduce(tensor: Any) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        is_leaf = tensor.is_leaf
        extras = {
            name: dict(x) for name in _HOOKS if is_leaf and (x := getattr(tensor, name, None))
        }
        if (is_leaf or tensor.retains_grad) and tensor.grad is not None:
            extras["grad"] = tensor.grad
        if tensor.requires_grad and tensor.layout is not torch.strided:
            return _sparse, (tensor.detach(), is_leaf), extras or None, None, None, _set_extras
    if _is_plain(tensor):
        reduced: Any = _from_array, _as_array(tensor)
    elif extras.keys() - {"grad"}:  # PyTorch would warn that it drops hooks.
        reduced = _like, (type(tensor), tensor.detach(), tensor.requires_grad, vars(tensor))
    else:
        reduced = tensor.__reduce_ex__(5)
    return _tensor, (*reduced[:2], is_leaf), extras or None, None, None, _set_extras


def _is_plain(tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor or vars(tensor) or not tensor.is_cpu:
        return False
    odd = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return bool(tensor.layout is torch.strided and tensor.numel() and not odd)


def _as_array(tensor: Any) -> tuple[Any, ...]:
    """The array's axes are in the order of memory, so that a copy of it keeps that order."""
    size, whole = tensor.element_size(), _bytes_of(tensor.untyped_storage())
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    shape = tuple(tensor.shape[axis] for axis in order)
    strides = tuple(size * tensor.stride(axis) for axis in order)
    if (array := _arrays.get(which := (tensor.data_ptr(), size, shape, strides))) is None:
        kind, offset = "c16" if size == 16 else f"u{size}", size * tensor.storage_offset()
        array = _arrays[which] = numpy.ndarray(shape, kind, whole, offset, strides)
    return array, tensor.dtype, tuple(order), tensor.requires_grad


def _reduce_storage(storage: Any) -> Any:
    if storage.device.type == "meta":
        return _on_meta, (storage.nbytes(),)
    return _storage, (_bytes_of(storage), _Place(storage.device.type, storage.device.index))


def _reduce_quantized(module: Any) -> Any:
    """The state of a quantized convolution leaves out all that makes it a module."""
    state = module.__getstate__()
    return (_module, (type(module),), state) if type(state) is tuple else NotImplemented


class _Place:
    """A kind of device, and which one of them. That number is in no key."""

    _dots_immutable = True

    def __init__(self, kind: str, index: int | None) -> None:
        self.kind, self.index = kind, index

    def _dots_key(self) -> str:
        return self.kind

    def here(self) -> Any:
        if self.kind == "cpu" or (count := getattr(torch, self.kind).device_count()):
            return torch.device(
                self.kind, None if self.kind == "cpu" else (self.index or 0) % count
            )
        raise DotsError(
            f"a tensor is on a card ({self.kind}), and this process sees none; fork with "
            'resources={"gpu": 1}, or move the tensor with .cpu()'
        )


# Stored pickles call the functions below by name.


def _storage_around(array: Any) -> tuple[Any, int]:
    """Returns a storage for the array and all other views of its memory, and its offset there."""
    root = array
    while isinstance(root.base, numpy.ndarray):
        root = root.base
    if (storage := _storages.get(id(root))) is None:
        flat, owner = root.ravel("K").view(numpy.uint8), root.base
        while isinstance(owner, memoryview | pickle.PickleBuffer):
            owner = memoryview(owner).obj if type(owner) is not memoryview else owner.obj
        if isinstance(owner, mmap.mmap):
            storage = torch.from_numpy(flat).untyped_storage()
            _shown[storage] = isinstance(root, numpy.memmap)
        else:  # Kernels may round in another way if their input is not aligned as PyTorch's is.
            storage = torch.UntypedStorage(flat.nbytes, device="cpu")
            _bytes_of(storage)[:] = flat
        _storages[id(root)] = storage
        weakref.finalize(root, _storages.pop, id(root), None).atexit = False
    address = array.__array_interface__["data"][0]
    return storage, address - root.__array_interface__["data"][0]


def _from_array(array: Any, dtype: Any, order: tuple[int, ...], requires_grad: bool) -> Any:
    (storage, offset), size = _storage_around(array), array.itemsize
    axes = sorted(range(len(order)), key=order.__getitem__)
    shape, strides = [array.shape[x] for x in axes], [array.strides[x] // size for x in axes]
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset // size, shape, strides)
    return tensor.requires_grad_(requires_grad)


def _storage(data: Any, place: _Place) -> Any:
    storage, offset = _storage_around(data)
    if offset or storage.nbytes() != data.nbytes:
        storage = storage[offset : offset + data.nbytes]
    return storage if place.kind == "cpu" else storage.to(device=place.here())


def _module(kind: Any) -> Any:
    torch.nn.Module.__init__(module := kind.__new__(kind))
    return module


def _on_meta(size_bytes: int) -> Any:
    return torch.UntypedStorage(size_bytes, device="meta")


def _typed(storage: Any, dtype: Any) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _like(kind: Any, data: Any, requires_grad: bool, attributes: dict[str, Any]) -> Any:
    tensor = torch.Tensor._make_subclass(kind, data, requires_grad)
    vars(tensor).update(attributes)
    return tensor


def _tensor(make: Any, arguments: tuple[Any, ...], is_leaf: bool) -> Any:
    """Makes it as it was, whatever mode the receiver is in."""
    if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
        with torch.inference_mode(False), torch.enable_grad():
            return _tensor(make, arguments, is_leaf)
    tensor = make(*_with_typed_storage(make, arguments))
    return tensor if is_leaf else _Parted.apply(tensor)


def _with_typed_storage(make: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """For newer types such as `float8_e4m3fn`, whose storage only `torch.load` would wrap."""
    if make is torch._tensor._rebuild_from_type_v2:
        inner, kind, given, state = arguments
        return inner, kind, _with_typed_storage(inner, given), state
    if make is torch._utils._rebuild_tensor_v3:
        return _typed(arguments[0], torch.uint8), *arguments[1:]
    return arguments


def _sparse(tensor: Any, is_leaf: bool) -> Any:
    return _tensor(tensor.requires_grad_, (), is_leaf)


def _set_extras(tensor: Any, extras: dict[str, Any]) -> None:
    if "grad" in extras:
        tensor.grad = extras["grad"]
    for hook in extras.get(_HOOKS[0], {}).values():
        tensor.register_hook(hook)
    for hook in extras.get(_HOOKS[1], {}).values():
        tensor.register_post_accumulate_grad_hook(hook)


class _Parted(torch.autograd.Function):  # type: ignore[misc]
    """Stands for a graph that stayed behind, so that `backward` does not stop there unnoticed."""

    @staticmethod
    def forward(_context: Any, tensor: Any) -> Any:
        return tensor.detach()

    @staticmethod
    def backward(_context: Any, _gradient: Any) -> Any:
        raise DotsError(
            "backward() has reached a tensor that came from another process, where its graph has "
            "stayed; call backward() there, or detach() the tensor"
        )


register(torch.Tensor, reduce=_reduce)
register(torch.UntypedStorage, reduce=_reduce_storage)
register(torch.TypedStorage, reduce=lambda x: (_typed, (x._untyped_storage, x.dtype)))
register("torch.WeightedQuantizedModule", reduce=_reduce_quantized)
