"""Copies of networks that are quick to differentiate with respect to their input."""

import copy
from collections import Counter, OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

TRAINING_TOOLS = ("opacus", "torchcam", "pytorch_grad_cam", "captum")
"""Their hooks record activations, and change no answer."""


class _CopyingComputed(TorchFunctionMode):
    """weight_norm, pruning and hooks leave computed tensors on a module, which deepcopy refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_computed = func is torch.Tensor.__deepcopy__ and not args[0].is_leaf
        return args[0].detach().clone() if is_computed else func(*args, **(kwargs or {}))


@torch.no_grad()  # With gradients on, a copy of TorchScript stays tied to the original's weights.
def frozen_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """Returns a copy in evaluation mode and fp32, with no weight gradients or backward hooks."""
    without: dict[int, Any] = {}
    for part in () if isinstance(module, torch.jit.ScriptModule) else module.modules():
        without |= {id(hooks): OrderedDict() for hooks in (part._backward_hooks, part._backward_pre_hooks)}
        for hooks in (part._forward_hooks, part._forward_pre_hooks):
            if any(map(_is_a_tools, hooks.values())):
                without[id(hooks)] = OrderedDict((key, each) for key, each in hooks.items() if not _is_a_tools(each))
    with _CopyingComputed():
        frozen = copy.deepcopy(module, without)
    frozen = frozen.float().to(device)  # In this order, because Apple's GPUs have no float64.
    for part in () if isinstance(frozen, torch.jit.ScriptModule) else frozen.modules():
        # `float` and `to` miss tensors that were never registered.
        for key, value in vars(part).items():
            if isinstance(value, torch.Tensor):
                vars(part)[key] = (value.float() if value.is_floating_point() else value).to(device)
    for parameter in frozen.parameters():
        parameter.requires_grad_(False)
    frozen.eval()
    return frozen


def _is_a_tools(hook: Any) -> bool:
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(TRAINING_TOOLS)


def fold_batch_norm(module: nn.Module) -> nn.Module:
    """Merges batch norms into the convolutions before them. Raises if the module cannot be traced."""
    traced = torch.fx.symbolic_trace(module)
    calls = [node for node in traced.graph.nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    for node in calls:
        norm = traced.get_submodule(node.target)
        if type(norm) is not nn.BatchNorm2d or norm.running_mean is None:
            continue
        source = node.all_input_nodes[0]
        if source.op != "call_module" or len(source.users) > 1 or uses[source.target] > 1:
            continue
        conv = traced.get_submodule(source.target)
        if type(conv) is nn.Conv2d or type(conv) is nn.ConvTranspose2d:
            traced.set_submodule(source.target, fuse_conv_bn_eval(conv, norm, conv.transposed))
            node.replace_all_uses_with(source)
            traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced
