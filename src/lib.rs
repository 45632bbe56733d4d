//! RDMA-first one-sided communication.
