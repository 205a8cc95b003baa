"""A stand-in for a CUDA device, which computes on the CPU and enforces a GPU's rules.

A tensor is "on the GPU" if its storage carries a mark, so views follow their base. The
simulation knows where tensors are. Of the kernels it knows only the limits written below,
and of speed and memory nothing.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten._sparse_addmm, aten.convolution}
PRODUCTS |= {aten._cdist_forward, aten._euclidean_dist}
RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


@dataclass
class Device:
    """What has run on the simulated device."""

    n_operations: int = 0
    product_dtypes: set = field(default_factory=set)
    # Whether the running call has an input on the GPU, which its temporaries then follow.
    is_busy: bool = False


def _storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def _is_on_gpu(value):
    return isinstance(value, Tensor) and getattr(_storage(value), "is_on_gpu", False)


def _mark(tensor, is_on_gpu=True):
    _storage(tensor).is_on_gpu = is_on_gpu
    return tensor


def _names_gpu(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class _Kernels(TorchDispatchMode):
    """Refuses the operations that CUDA refuses, and marks the results of the others."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation is aten.copy_:  # may cross devices
            inputs = [args[0]]
        elif operation in INDEXING and _is_on_gpu(args[0]):  # takes indices from the host
            inputs = _tensors([args[0], args[2:]])
        else:
            inputs = [] if operation is aten.lift_fresh else _tensors([args, kwargs])
        on_host = [tensor for tensor in inputs if not _is_on_gpu(tensor)]
        if len(on_host) == len(inputs) and (inputs or not self.device.is_busy):
            return func(*args, **kwargs)

        writes_to_host = func._schema.is_mutable and any(t is args[0] for t in on_host)
        if writes_to_host or any(tensor.ndim for tensor in on_host):  # scalars may mix
            raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if operation in PRODUCTS:
            self.device.product_dtypes.add(inputs[-1].dtype)
            if any(t.layout != torch.strided and t.element_size() == 2 for t in inputs):
                raise RuntimeError('"addmm_sparse_cuda" not implemented for half precision')
        self.device.n_operations += 1
        result = func(*args, **kwargs)
        for tensor in _tensors(result):
            _mark(tensor)
        return result


class _Interface(TorchFunctionMode):
    """Answers where tensors are, and moves them."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            attribute = getattr(func.__self__, "__name__", "")
            is_answered = attribute in answers and _is_on_gpu(args[0])
            return answers[attribute] if is_answered else func(*args)
        if func is torch.device:
            return func(*args, **kwargs)
        if name == "_parse_to":
            return _parse_to(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return _to(*args, **kwargs) if name == "to" else _to(args[0], name)
        if name in ("numpy", "__array__") and _is_on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "__deepcopy__":
            return _mark(func(*args, **kwargs), _is_on_gpu(args[0]))
        if kwargs.get("device") is not None:
            return self._create(func, args, kwargs)
        # Indexing turns its host arrays into tensors, which have to stay on the host.
        is_busy = name not in ("__getitem__", "__setitem__") and any(
            map(_is_on_gpu, tree_leaves([args, kwargs]))
        )
        with self._busy(is_busy):
            result = func(*args, **kwargs)
        if is_busy and name == "new_tensor":
            _mark(result)
        if is_busy and name in RECURRENT:
            _require_training_mode(result[0], flags=[a for a in args if isinstance(a, bool)])
        return result

    def _create(self, func, args, kwargs):
        wants_gpu = _names_gpu(kwargs["device"])
        if not wants_gpu and torch.device(kwargs["device"]) != CPU:
            return func(*args, **kwargs)
        if wants_gpu and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = func(*args, **{**kwargs, "device": CPU})
        if _is_on_gpu(result) == wants_gpu:
            return result
        # These two may share their memory with the input, which stays where it is.
        is_shared = func in (torch.as_tensor, torch.asarray)
        return _Transfer.apply(result, wants_gpu) if is_shared else _mark(result, wants_gpu)

    @contextmanager
    def _busy(self, is_busy):
        before, self.device.is_busy = self.device.is_busy, is_busy
        try:
            yield
        finally:
            self.device.is_busy = before


def _parse_to(*args, **kwargs):
    if args and _is_on_gpu(args[0]):
        args = (GPU, args[0].dtype, *args[1:])
    return torch._C._nn._parse_to(*args, **kwargs)


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, _, memory_format = _parse_to(*args, **kwargs)
    result = tensor.to(dtype=dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
    if device is None or _names_gpu(device) == _is_on_gpu(tensor):
        return result
    return _Transfer.apply(result, _names_gpu(device))


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, to_gpu):
        ctx.to_gpu = to_gpu
        return _mark(tensor.clone(), to_gpu)

    @staticmethod
    def backward(ctx, gradient):
        return _mark(gradient.clone(), not ctx.to_gpu), None


def _require_training_mode(output, flags):
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    is_training = flags[1]  # the first says whether there are biases
    if output.requires_grad and not is_training and torch.backends.cudnn.enabled:
        output.register_hook(refuse)


def _pickle(tensor, protocol, reduce=Tensor.__reduce_ex__):
    if _is_on_gpu(tensor):
        raise RuntimeError("A pickled CUDA tensor would not load without a GPU")
    return reduce(tensor, protocol)


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


@contextmanager
def simulated_cuda():
    """Give torch one CUDA device for the block, and yield the record of its work."""
    device, fork_rng = Device(), torch.random.fork_rng
    replacements = {
        "torch.Tensor.__reduce_ex__": _pickle,
        "torch.autocast": _Autocast,
        "torch.backends.cudnn.is_acceptable": lambda tensor: False,
        "torch.cuda.device": lambda device: nullcontext(),
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.manual_seed": lambda seed: None,
        "torch.cuda.mem_get_info": lambda device=None: (2**33, 2**33),
        "torch.random.fork_rng": lambda devices, **_: fork_rng(devices=[]),
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(mock.patch(target, replacement))
        # oneDNN's fused layers hand back opaque buffers, which can't carry the mark.
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False
        stack.enter_context(_Interface(device))
        stack.enter_context(_Kernels(device))
        yield device
