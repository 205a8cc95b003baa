"""The saved form of an estimator: plain values, arrays and a format number."""

import copy
from typing import Any

import torch
from torch import nn

from sklearn_unsuprisk._plain_module import PlainModule
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import placement
from sklearn_unsuprisk._training.trainer import fitted_net

FORMAT_VERSION = 1
_KIND = "__unsuprisk__"


def to_plain(value: Any) -> Any:
    """Describe nets and built-in networks by plain values; put other modules on the CPU."""
    if type(value) is list:
        return [to_plain(item) for item in value]
    if isinstance(value, Net):
        return {_KIND: "net", "module": to_plain(value.module_), "history": list(value.history)}
    if isinstance(value, torch.device):
        return {_KIND: "device", "name": str(value)}
    if isinstance(value, PlainModule) and _is_unaltered(value):
        tensors = {} if value.is_container else value.state_dict()
        return {
            _KIND: "network",
            "name": type(value).__name__,
            "config": {key: to_plain(item) for key, item in value.config.items()},
            "training": value.training,
            "arrays": {key: tensor.cpu().numpy() for key, tensor in tensors.items()},
        }
    if isinstance(value, nn.Module) and placement(value)[1].type != "cpu":
        return copy.deepcopy(value).cpu()
    return value


def from_plain(value: Any, device: torch.device | None) -> Any:
    """Undo `to_plain`, and move modules to `device` if there is one."""
    if type(value) is list:
        return [from_plain(item, device) for item in value]
    kind = value.get(_KIND) if type(value) is dict else None
    if kind == "device":
        return torch.device(value["name"])
    if kind == "net":
        module = from_plain(value["module"], device)
        return fitted_net(module, placement(module)[1], value["history"])
    if kind == "network":
        config = {key: from_plain(item, device) for key, item in value["config"].items()}
        network = _construct(value["name"], config).train(value["training"])
        tensors = network.state_dict(keep_vars=True)
        for key, array in value["arrays"].items():
            saved = torch.tensor(array)
            # Takes the saved dtype and keeps the constructor's memory layout.
            tensors[key].data = tensors[key].data.to(saved.dtype).copy_(saved)
        value = network
    return value.to(device) if isinstance(value, nn.Module) and device else value


def _construct(name: str, config: dict[str, Any]) -> PlainModule:
    with torch.random.fork_rng(devices=[]):
        return PlainModule.by_name[name](**config)


def _is_unaltered(network: PlainModule) -> bool:
    """Whether it can be rebuilt: users may subclass, edit or freeze the public ones."""
    name = type(network).__name__
    if PlainModule.by_name.get(name) is not type(network):
        return False
    if type(network).__module__ != "sklearn_unsuprisk.networks":
        return True
    return all(p.requires_grad for p in network.parameters()) and repr(network) == repr(
        _construct(name, network.config)
    )
