//! Communicators, messages and collectives.
