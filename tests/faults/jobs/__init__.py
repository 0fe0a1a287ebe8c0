"""The jobs, and the faults inside them. Only this package imports PyTorch."""
