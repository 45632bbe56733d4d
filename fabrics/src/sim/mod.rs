//! A seeded simulation of an RDMA network, with many ranks in one process.
