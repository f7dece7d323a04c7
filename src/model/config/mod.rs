//! What administrators declare: Queue and Partition specs, and the configuration that they form.
