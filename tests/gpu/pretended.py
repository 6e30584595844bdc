"""A stand-in for a GPU, with its rules and a CPU's arithmetic. It says nothing of CUDA's kernels or speed.

Its tensors claim the meta device and hide a CPU tensor. They do not mix with the CPU's, nor turn into numpy.
Its generators' states have 16 bytes. Its graphs repeat the operations that were captured, on the same
tensors and with the same Python numbers, and refuse a step that reads the device or copies to it.
"""

import hashlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from algos import graphs

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default)  # indices may be the CPU's
READS = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._unique2)
_STATES = {}


class OnDevice(torch.Tensor):
    is_meta = False  # or a module would take it for one without values
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, hidden):
        layout = {"strides": hidden.stride(), "storage_offset": hidden.storage_offset()}
        self = cls._make_wrapper_subclass(cls, hidden.shape, dtype=hidden.dtype, device=DEVICE, **layout)
        torch._C._set_conj(self, hidden.is_conj())  # as in the gradient of a Fourier transform
        self.hidden = hidden
        return self

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.hidden})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError("The pretended GPU's tensors are used outside its context.")


class DeviceGenerator(torch.Generator):
    def get_state(self):
        state = super().get_state()
        _STATES[key := hashlib.md5(state.numpy().tobytes()).digest()] = state
        return torch.tensor(list(key), dtype=torch.uint8)

    def set_state(self, state):
        if len(state) != 16:
            raise RuntimeError("RNG state is wrong size")
        return super().set_state(_STATES[state.numpy().tobytes()])


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return (DeviceGenerator if torch.device(device) == DEVICE else cls.__base__)()


class _FromPython(TorchFunctionMode):
    """Torch would drop the values of data that it is asked to put on the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        from_data = function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], OnDevice)
        if from_data and torch.device(kwargs.get("device") or CPU) == DEVICE:
            return function(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(
                torch.tensor(each) if isinstance(each, list | np.ndarray | np.generic) else each
                for each in index
            )
            args = args[0], index, *args[2:]
            if len(args) == 3 and not isinstance(args[2], torch.Tensor):
                args = *args[:2], args[0].new_full((), args[2])
        return function(*args, **kwargs)


def _tensors(values):
    """Torch's own trees would take most of the tests' time."""
    if isinstance(values, tuple | list):
        return [tensor for each in values for tensor in _tensors(each)]
    return [values] if isinstance(values, torch.Tensor) else []


def _each(change, values):
    if isinstance(values, tuple | list):
        return type(values)([_each(change, each) for each in values])
    return change(values) if isinstance(values, torch.Tensor) else values


def _hidden(tensor):
    return getattr(tensor, "hidden", tensor)


class _Operations(TorchDispatchMode):
    captured = None

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # skipping it means importing it

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = _tensors((args, [*kwargs.values()]))
        there = [each for each in given if isinstance(each, OnDevice)]
        ends_there = kwargs.get("device") == DEVICE if kwargs.get("device") else bool(there)
        if not (there or ends_there):
            return operation(*args, **kwargs)
        here = [each for each in given if each.is_cpu and each.dim()]
        may_mix = operation in COPIES or (operation in INDEXING and isinstance(args[0], OnDevice))
        if operation is aten.index_put_.default and args[2].is_cpu and args[2].dim():
            may_mix = False
        if here and not may_mix:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        args, kwargs = _each(_hidden, args), {name: _each(_hidden, each) for name, each in kwargs.items()}
        kwargs = kwargs | ({"device": CPU} if "device" in kwargs else {})
        if self.captured is not None:
            by_mask = operation in INDEXING and any(
                each.dtype == torch.bool for each in filter(torch.is_tensor, args[1])
            )
            copies_in = len(there) < len(given) and (operation in COPIES or operation in INDEXING or here)
            if copies_in or by_mask or not ends_there or operation.overloadpacket in READS:
                raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        result = operation(*args, **kwargs)
        if self.captured is not None:
            self.captured.append((operation, args, kwargs, result))
        same = {id(each.hidden): each for each in there} | {id(each): each for each in here}

        def placed(tensor):
            known = same.get(id(tensor))
            return known if known is not None else OnDevice(tensor) if ends_there else tensor

        return _each(placed, result)

    def capture(self, step, generators):
        self.captured = captured = []
        try:
            step()
        finally:
            self.captured = None
        used = {kwargs["generator"]._cdata for _, _, kwargs, _ in captured if kwargs.get("generator")}
        assert used <= {each._cdata for each in generators}, "a generator was not registered"
        return _Graph(captured)


class _Graph:
    """Every result goes back into the tensor that the capture made, so that views need no repeating."""

    def __init__(self, captured):
        self.operations = [
            (operation, args, kwargs, () if operation._schema.is_mutable else _tensors(result))
            for operation, args, kwargs, result in captured
            if not (operation.is_view or operation is aten._unsafe_view.default)
        ]

    def __call__(self):
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, kept in self.operations:
                result = operation(*args, **kwargs)
                for old, new in zip(kept, _tensors(result), strict=False):
                    old.copy_(new)


@contextmanager
def pretended_gpu():
    """Gives the device's name."""
    torch.ones(1, device=DEVICE) + 1  # imports modules that need the real Generator
    operations = _Operations()

    def capture_for(device, fast):
        return operations.capture if fast and device == DEVICE else None

    with (
        mock.patch.object(torch, "Generator", _Generator),
        mock.patch.object(graphs, "capture_for", capture_for),
        _FromPython(),
        operations,
    ):
        yield DEVICE.type
