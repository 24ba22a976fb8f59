"""Every row of the race, in the order of the page."""

from . import memory, model, model_operations, operations, python_costs

ROWS = {
    row.name: row
    for row in (
        model.decode,
        model.prefill,
        model.training,
        operations.rows,
        operations.few_rows,
        operations.other_shapes,
        operations.quantized,
        operations.attention,
        model_operations.row,
        operations.tensors,
        operations.gpu,
        python_costs.overhead,
        python_costs.startup,
        python_costs.lists,
        memory.allocation,
        memory.loading,
        memory.bandwidth,
    )
}
