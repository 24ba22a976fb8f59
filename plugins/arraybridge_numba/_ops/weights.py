"""Reading the weights of one output, in order of the inputs, however they are stored."""

from typing import TypeVar

from .._layout import itemsize
from .._simd import Span, Value, as_value
from .blocks import ProductJob
from .tiles import LINE

Count = TypeVar("Count", Value, int)


class Column:
    """Float weights. They are read a group at a time, as quantized ones must be."""

    def __init__(self, job: ProductJob, matrix: Value, index: Value) -> None:
        self.job, self.lanes = job, job.lanes
        self.start = job.weight + job.weight_matrices(matrix) + index * job.weight_step
        self.scales = job.scales and job.scales + index * job.scales_step
        self.group = group_size(job.weight.dtype, self.lanes)

    def codes(self, group: Value, offset: Value | int, count: Value | None = None) -> Value:
        """Read one vector of a group, unscaled. Only ``count`` lanes are sure to exist."""
        if not self.scales:
            span = Span(group * self.group + offset, self.lanes, count)
            return self.start[span].to(self.job.real)
        if self.start.dtype == "int8":
            return self.start[Span(group * 64 + offset, self.lanes)].to(self.job.real)
        pairs = self.start[Span(group * 16 + (offset & 15), self.lanes)].to("int32", signed=False)
        nibbles = (pairs >> (as_value(offset & 16) >> 2).to("int32")) & 15
        return (nibbles - 8).to(self.job.real)

    def scale(self, group: Value) -> Value:
        assert self.scales
        return self.scales[group].to(self.job.real)

    def weights(self, group: Value, offset: Value | int, count: Value | None = None) -> Value:
        codes = self.codes(group, offset, count)
        return codes * self.scale(group) if self.scales else codes


def group_size(dtype: str, lanes: int) -> int:
    """How many inputs share a scale; for float weights, how many fill a cache line."""
    return {"int8": 64, "uint8": 32}.get(dtype) or max(LINE // itemsize(dtype), lanes)


def stored_bytes(job: ProductJob, inputs: Count) -> Count:
    """How many bytes the weights of so many inputs take."""
    return inputs // 2 if job.weight.dtype == "uint8" else inputs * job.weight.itemsize
