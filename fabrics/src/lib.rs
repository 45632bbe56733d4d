//! Moving bytes between ranks.
