"""Changes to an FX graph of functional ATen ops, before it becomes a program."""

from torch.fx import Graph, Node

from anyfloat.frontends.torch.lowering import family, is_view


def drop_copies(graph: Graph) -> None:
    """Drop the copies that nothing can tell from their originals, such as those of an idle dropout."""
    if any(family(node).startswith("as_strided") for node in graph.nodes):
        return
    for node in list(graph.nodes):
        if family(node) == "clone" and not _is_returned(node):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)


def _is_returned(node: Node) -> bool:
    return any(user.op == "output" or (is_view(user) and _is_returned(user)) for user in node.users)
