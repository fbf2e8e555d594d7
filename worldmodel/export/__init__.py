"""Models as ONNX graphs, which run without this package."""

from worldmodel.export.columns import Columns, columns_of
from worldmodel.export.edge import Edge
from worldmodel.export.graph import write_graph

__all__ = ["Columns", "Edge", "columns_of", "write_graph"]
