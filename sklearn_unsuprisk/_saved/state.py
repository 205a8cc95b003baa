"""Turn fitted values into plain values and arrays, and back."""

import copy
import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_unsuprisk._saved.parts import Part, PlainModule, class_named, is_registered
from sklearn_unsuprisk._training.net import Net
from sklearn_unsuprisk._training.rows import placement
from sklearn_unsuprisk._training.trainer import fitted_net

FORMAT_VERSION = 3
KIND = "__unsuprisk__"


def to_plain(value: Any) -> Any:
    """Describe parts, nets and built-in networks by plain values; put other modules on the CPU."""
    if type(value) is list:
        return [to_plain(item) for item in value]
    if type(value) is dict:
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, Part) and dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {KIND: "part", "name": type(value).__name__, "fields": to_plain(fields)}
    if isinstance(value, Net):
        return {KIND: "net", "module": to_plain(value.module_), "history": list(value.history)}
    if isinstance(value, Tensor):
        return {KIND: "tensor", "array": value.detach().cpu().numpy()}
    if isinstance(value, torch.device):
        return {KIND: "device", "name": str(value)}
    if isinstance(value, PlainModule) and _is_unaltered(value):
        tensors = {} if value.is_container else value.state_dict()
        return {
            KIND: "network",
            "name": type(value).__name__,
            "config": to_plain(value.config),
            "training": value.training,
            "arrays": {key: tensor.cpu().numpy() for key, tensor in tensors.items()},
        }
    if isinstance(value, nn.Module) and placement(value)[1].type != "cpu":
        return copy.deepcopy(value).cpu()
    return value


def from_plain(value: Any, device: torch.device | None) -> Any:
    """Undo `to_plain`, and move tensors and modules to `device` if there is one."""
    if type(value) is list:
        return [from_plain(item, device) for item in value]
    if type(value) is not dict:
        return value.to(device) if isinstance(value, nn.Module) and device else value
    match value.get(KIND):
        case "part":
            return class_named(value["name"])(**from_plain(value["fields"], device))
        case "net":
            module = from_plain(value["module"], device)
            return fitted_net(module, placement(module)[1], value["history"])
        case "tensor":
            return torch.tensor(value["array"], device=device)
        case "device":
            return torch.device(value["name"])
        case "network":
            return from_plain(_network(value, device), device)
    return {key: from_plain(item, device) for key, item in value.items()}


def rewritten(value: Any, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Return plain values in which each part and network has gone through `rewrite`."""
    if type(value) is list:
        return [rewritten(item, rewrite) for item in value]
    if type(value) is not dict:
        return value
    value = {key: rewritten(item, rewrite) for key, item in value.items()}
    return rewrite(value) if value.get(KIND) in ("part", "network") else value


def renamed(value: Any, names: set[str], prefix: str) -> Any:
    """Return plain values in which the parts and networks with these `names` have a `prefix`."""
    return rewritten(
        value,
        lambda part: part | {"name": prefix + part["name"]} if part["name"] in names else part,
    )


def upgraded(owner: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a saved `owner` in today's format."""
    state = dict(state)
    version = state.pop("_format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {type(owner).__name__} was saved in format {version}, but this "
            f"version of sklearn-unsuprisk reads formats up to {FORMAT_VERSION}. "
            "Upgrade sklearn-unsuprisk to load it."
        )
    for older in range(version, FORMAT_VERSION):
        state = importlib.import_module(f"{__package__}.format_{older}").migrate(owner, state)
    return state


def _network(saved: dict[str, Any], device: torch.device | None) -> nn.Module:
    network = _construct(saved["name"], from_plain(saved["config"], device))
    tensors = network.train(saved["training"]).state_dict(keep_vars=True)
    for key, array in saved["arrays"].items():
        values = torch.tensor(array)
        # Takes the saved dtype and keeps the constructor's memory layout.
        tensors[key].data = tensors[key].data.to(values.dtype).copy_(values)
    return network


def _construct(name: str, config: dict[str, Any]) -> PlainModule:
    with torch.random.fork_rng(devices=[]):
        return class_named(name)(**config)


def _is_unaltered(network: PlainModule) -> bool:
    """Whether it can be rebuilt: users may subclass, edit or freeze the public ones."""
    if not is_registered(network):
        return False
    if type(network).__module__ != "sklearn_unsuprisk.networks":
        return True
    return all(p.requires_grad for p in network.parameters()) and repr(network) == repr(
        _construct(type(network).__name__, network.config)
    )
