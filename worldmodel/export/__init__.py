"""Models as ONNX graphs, which run without this package."""

from worldmodel.export.columns import Columns
from worldmodel.export.edge import Edge
from worldmodel.export.graph import write_graph

__all__ = ["Columns", "Edge", "write_graph"]
