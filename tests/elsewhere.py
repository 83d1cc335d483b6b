"""A second device for machines that have none. It computes on the CPU, under CUDA's rules."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        self.inside = values
        return self

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Operations().__torch_dispatch__(func, types, args, kwargs)


class Operations(TorchDispatchMode):
    transfers = 0
    """Copies in either direction, and numbers read from the device."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, operation = kwargs or {}, func.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        given = {id(tensor.inside): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
        there = kwargs["device"] == DEVICE if kwargs.get("device") else bool(given)
        if not given and not there:
            return func(*args, **kwargs)
        # CUDA takes single numbers from the CPU, and indices into its own tensors.
        exempt = args[1] if operation in INDEXING and isinstance(args[0], Elsewhere) else ()
        strays = [t for t in tensors if not isinstance(t, Elsewhere) and t.ndim]
        if given and operation is not aten.copy_ and {*map(id, strays)} - {*map(id, exempt)}:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {func}.")
        self.transfers += bool(strays) or not there or operation is aten._local_scalar_dense
        if kwargs.get("device"):
            kwargs = kwargs | {"device": torch.device("cpu")}
        inside = tree_map(lambda leaf: leaf.inside if isinstance(leaf, Elsewhere) else leaf, (args, kwargs))
        answer = func(*inside[0], **inside[1])
        if not there or (operation is aten.copy_ and not isinstance(args[0], Elsewhere)):
            return answer

        def wrapped(leaf):
            if not isinstance(leaf, torch.Tensor):
                return leaf
            return given[id(leaf)] if id(leaf) in given else Elsewhere(leaf)

        return tree_map(wrapped, answer)


class Literals(TorchFunctionMode):
    """Given data and the meta device, torch would drop the data before any operation saw it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == str(DEVICE):
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if (
            func is torch.Tensor.__setitem__
            and isinstance(args[0], Elsewhere)
            and not torch.is_tensor(args[2])
        ):
            args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype)
        return func(*args, **kwargs)


@contextmanager
def second_device():
    with Literals(), Operations() as operations:
        yield operations
