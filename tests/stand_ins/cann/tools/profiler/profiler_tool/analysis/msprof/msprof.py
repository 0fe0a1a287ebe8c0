"""torch_npu looks for this file, to see that CANN is installed."""
