"""Register-tile kernels in portable vector IR, compiled for the host CPU by llvmlite."""
