//! Tests of the tenant commands.
