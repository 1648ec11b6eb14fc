//! Readers for kernel binaries and the containers they come in.
