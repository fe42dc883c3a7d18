"""`einc.jit`: run a function once on tensors that have no elements, and compile what it did.

`tracer` is the engine that records, and `strides` turns the tensors' views into the IR's. `numbers` stands in for
Python's numbers, and `arrays` and `numpy_functions` for NumPy's arrays. `traces` has the program with all that it takes
to call it, and `calls` runs that. `functions` keeps a call for each description of the `arguments`, `kinds` converts
between array libraries, and `gradients` differentiates. `hazards` refuses what a program would get wrong, and
`lowering` serves `Jitted.lower`.
"""
