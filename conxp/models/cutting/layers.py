"""Heads made of the model's own layers, which need not be affine."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches

from torch import fx, nn

from conxp.errors import ConxpError
from conxp.models.cutting.graphs import needed
from conxp.models.cutting.observing import Call, Observed
from conxp.models.loading.exported import named_outputs
from conxp.oracles.logits import layers_of


def last_linear(seen: Observed) -> Call | None:
    """If it runs once."""
    cut = next((call for call in reversed(seen.calls) if isinstance(call.module, nn.Linear)), None)
    return cut if cut and sum(call.module is cut.module for call in seen.calls) == 1 else None


def named_layer(seen: Observed, layer: str, name: str) -> Call:
    if not seen.calls:
        raise ConxpError(
            f"{name} has no layers to name. Leave out --layer: it is cut at its last affine map."
        )
    found = [call for call in seen.calls if call.name == layer]
    if not found:
        close = get_close_matches(layer, [call.name for call in seen.calls], 1)
        hint = "".join(f" Did you mean {match!r}?" for match in close)
        raise ConxpError(f"{name} runs no layer {layer!r}.{hint} The last are {seen.last_names}.")
    if len(found) > 1 or found[0].output.tensor is None:
        raise ConxpError(f"{name} cannot be cut after {layer!r}, which must run once and give a tensor.")
    return found[0]


def later_calls(seen: Observed, cut: Call, key: str) -> list[Call]:
    """Without those of a second head."""
    index, used = seen.index(cut), {*needed(seen.graph, seen.outputs[key].place)} if seen.graph else {0}
    return [c for c in seen.calls if c.began > index and (c.output.place in used or len(seen.outputs) == 1)]


def later_layers(model: nn.Module, seen: Observed, cut: Call, key: str) -> Iterator[nn.Module]:
    """Candidates for the head: the later layers in a row, or else the rest of the model's code."""
    features, later = cut.output.tensor, later_calls(seen, cut, key)
    reshape = [nn.Unflatten(1, features.shape[1:])] if features.ndim > 2 else []
    outermost = [c for c in later if not any(c.name.startswith(f"{other.name}.") for other in later)]
    layers: list[nn.Module] = [*reshape]
    for call in outermost:
        flat = call.output.tensor is not None and call.output.tensor.ndim == 2
        starts_linear = isinstance(next(iter(layers_of(call.module, flat=False)), None), nn.Linear)
        layers += [nn.Flatten(), call.module] if flat and starts_linear else [call.module]
    yield nn.Sequential(*layers)
    with suppress(Exception):  # tracing runs the user's code on stand-ins, and can fail in any way
        rest = _rest_of_code(model, cut.name, key)
        yield nn.Sequential(*reshape, rest)


def _rest_of_code(model: nn.Module, layer: str, key: str) -> nn.Module:
    """For heads with functions between their layers, such as `F.relu`."""

    class Tracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return not layer.startswith(f"{name}.")

    graph = Tracer().trace(model)
    cut = next(node for node in graph.nodes if node.op == "call_module" and node.target == layer)
    with graph.inserting_before(next(iter(graph.nodes))):
        cut.replace_all_uses_with(features := graph.placeholder("features"))
    end = next(reversed(graph.nodes))
    outputs = named_outputs(end.args[0])
    end.args = (outputs[key],)
    for node in reversed(graph.nodes):
        # In-place steps after the cut have no users, yet count.
        if not node.users and node not in (end, features) and not (node > cut and len(outputs) == 1):
            graph.erase_node(node)
    return fx.GraphModule(model, graph)
