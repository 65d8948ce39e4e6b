//! Tests of the server commands.
