"""Finds the value that a failed subscript, attribute or loop was applied to.

Python does not keep it, so the expression is evaluated again, and only if doing so can change nothing.
"""

import ast
import copy
import itertools

from guest.runtime import script, state

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_PURE_FUNCTIONS = {"enumerate", "zip", "sorted", "reversed", "list", "tuple", "dict", "range", "len", "str", "int"}
_PURE_METHODS = {"get", "items", "values", "keys", "lower", "upper", "strip", "split", "startswith", "loads"}
_LATEST = "__latest__"
_MAX_TRIED = 100_000


def find(error):
    """(source text, value), or None."""
    entry, innermost = error.__traceback__, None
    while entry:
        innermost = entry if entry.tb_frame.f_code.co_filename in script.sources else innermost
        entry = entry.tb_next
    if innermost is None or (innermost.tb_next and not isinstance(error, AttributeError)):
        return None
    frame = innermost.tb_frame
    place = next(itertools.islice(frame.f_code.co_positions(), innermost.tb_lasti // 2, None))
    path = _path_to(ast.parse(script.sources[frame.f_code.co_filename].text), place)
    if not path:
        return None
    node = path[-1]
    if isinstance(node, ast.Subscript | ast.Attribute) and "not iterable" not in str(error):
        subject = node.value
    elif "not iterable" in str(error):
        subject = node.value if isinstance(node, ast.Starred) else node
    elif isinstance(node, ast.Call) and "has no len()" in str(error) and node.args:
        subject = node.args[0]
    else:
        return None
    text = ast.unparse(subject)
    text = text if len(text) <= 60 else text[:57] + "..."
    if isinstance(error, AttributeError) and error.name:
        return text, error.obj
    names = {**frame.f_globals, **frame.f_locals}
    if state.run.results:
        names[_LATEST] = state.run.results[-1][1]
    try:
        return text, _first_to_fail(subject, path, names)
    except Exception:
        return None


def _path_to(tree, place):
    """The nodes from the root down to the expression at this place."""
    paths = [[tree]]
    while paths:
        path = paths.pop()
        node = path[-1]
        if isinstance(node, ast.expr):
            span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
            # The compiler places an attribute in a chain of several lines on its last line.
            if span == place or (isinstance(node, ast.Attribute) and span[0] < place[0] and span[1::2] == place[1::2]):
                return path
        if getattr(node, "lineno", 0) <= place[1] and place[0] <= getattr(node, "end_lineno", place[0]):
            paths += [[*path, child] for child in ast.iter_child_nodes(node)]
    return None


def _first_to_fail(subject, path, names):
    """A comprehension's variables are gone once it has raised, so its loops are run again up to the same failure."""
    node = path[-1]
    used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    loops = _enclosing_loops(path)
    bound = {name.id for loop in loops for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
    if used.isdisjoint(bound) or (".0" in names and used & bound <= names.keys()):
        return _evaluate(subject, names)
    key = node.slice if isinstance(node, ast.Subscript) and subject is node.value else ast.Constant(None)
    if isinstance(key, ast.Slice):
        key = ast.Call(ast.Name("slice"), [ast.Constant(0)])
    pairs = _evaluate(ast.GeneratorExp(ast.Tuple([subject, key]), loops), names)
    for value, index in itertools.islice(pairs, _MAX_TRIED):
        try:
            iter(value) if index is None else value[index]
        except (LookupError, TypeError):
            return value
    raise LookupError


def _enclosing_loops(path):
    loops = []
    for node in path[:-1]:
        for loop in node.generators if isinstance(node, _COMPREHENSIONS) else ():
            if loop.iter in path:
                break
            passed = list(itertools.takewhile(lambda test: test not in path, loop.ifs))
            loops.append(ast.comprehension(loop.target, loop.iter, passed, 0))
            if loop in path:
                break
    return loops


def _evaluate(node, names):
    pure = _Purified().visit(copy.deepcopy(node))
    return eval(compile(ast.fix_missing_locations(ast.Expression(pure)), "<hint>", "eval"), names)


class _Purified(ast.NodeTransformer):
    """Puts the latest result in place of a tool call, and refuses whatever else might have an effect."""

    def visit_Await(self, node):
        if not self._is_tool_call(node.value):
            raise ValueError
        return ast.Name(_LATEST)

    def visit_Call(self, node):
        if self._is_tool_call(node):
            return ast.Name(_LATEST)
        name = getattr(node.func, "id", None)
        if name in _PURE_FUNCTIONS or name == "slice" or getattr(node.func, "attr", None) in _PURE_METHODS:
            return self.generic_visit(node)
        raise ValueError

    def _is_tool_call(self, node):
        if not isinstance(node, ast.Call) or not state.run.results:
            return False
        return ast.unparse(node.func) in (f"tools.{state.run.results[-1][0]}", state.run.results[-1][0])
