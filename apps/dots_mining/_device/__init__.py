"""Mining on a CUDA or OpenCL device. It needs no Commander.

`DeviceMiner(task, open_device("cuda", 0))` mines parts as `_kernels.Miner` does.
"""
