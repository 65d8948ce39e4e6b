//! A running `sprag serve`.
