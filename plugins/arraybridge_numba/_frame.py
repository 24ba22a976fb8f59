"""The layout of a frame: the 64-bit words that tell the threads what to run."""

FUNCTION = 0  # the address of the compiled task
FIRST = 1  # tasks FIRST to LAST - 1 run
LAST = 2
SEATS = 3  # the most threads that are worth using
SCRATCH = 4  # bytes that each thread needs for itself
INDIRECT = 5  # a bit for each operand that is given as an ndarray's id, not its data's address
FIELDS = 6  # the kernel's own fields follow, and then its tables

# A launch has this many operands: the result, up to four inputs, and memory that tasks share.
OPERANDS = 6
WORKSPACE = 5

OUT_OF_MEMORY = -1  # what a launch returns in place of its flags
