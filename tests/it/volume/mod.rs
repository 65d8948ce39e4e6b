//! Tests of the volume commands.
