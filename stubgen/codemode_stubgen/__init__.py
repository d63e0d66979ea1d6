"""JSON Schema to a type model to Python stubs. Pure: no I/O, and no schema makes it raise."""

from .arguments import Parameters, parameters
from .model import Function, TypeRef
from .names import python_names

__all__ = ["Function", "Parameters", "TypeRef", "parameters", "python_names"]
