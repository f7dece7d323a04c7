//! A local control plane for the demo, the cluster tests and the comparison benchmark.
