"""The layout of a frame: the 64-bit words that tell the threads which tasks to run.

A frame holds no operand's address. It names operands by their slots in a table of addresses, which
each launch is given, so one frame serves any arrays of the same layouts.
"""

FUNCTION = 0  # the address of the compiled task
FIRST = 1  # tasks FIRST to LAST - 1 run
LAST = 2
THREADS = 3  # the most threads that are worth using
SCRATCH = 4  # bytes that each thread needs for itself
SLOTS = 5  # the length of the table of addresses
FIELDS = 6  # the job's fields follow, and then its tables

ABSENT = 1  # what the table holds for an operand that was left out

# A launch returns 0, or 1 if a task raised its flag, or one of these if it ran no task.
OUT_OF_MEMORY = -1
NEEDS_WORKERS = -2
NULL_OPERAND = -3
