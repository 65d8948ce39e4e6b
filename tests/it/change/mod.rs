//! Tests of the change commands.
