"""For each operation: a planner, which reads layouts, and the kernels that it chooses among.

``plan_<operation>`` gets a `Plan` and then the call's arguments, with layouts in place of arrays.
It declines by adding no step. Costs are rough nanoseconds on one core.
"""
