"""Mining on a CUDA or OpenCL device. It needs no Commander.

`DeviceMiner(task, open_device("cuda", 0))` mines parts as `_kernels.Miner` does.

The processor ranks the items and merges equal transactions, and the device does all the rest. The
kernels in kernels/device use only these atomics, whose order changes no result:

- The `count_` kernels add, and `scatter_paths` sets bits. Only a later launch reads the outcome.
- `tally` adds with a carry, and exactly one adder sees each overflow.
- `merge_paths` and `grow_tree` compare and swap, and add. Any one of equal paths or nodes may stand
  for them all, and comparing reads only the level above.
- `project_paths`, `order_siblings` and `order_rows` add to take places. The order of a list, or of
  a node's children, changes no count.
"""
