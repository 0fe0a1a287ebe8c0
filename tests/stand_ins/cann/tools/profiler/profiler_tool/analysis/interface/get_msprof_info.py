"""MindSpore's parser asks this for the host's clock frequency."""

print('{"data": {"host_info": {"cpu_info": [{"Frequency": "100.0"}]}}}')
