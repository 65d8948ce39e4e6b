//! A progress bar on a terminal, and a line for each wave anywhere else.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::output::note;
use crate::tenant::Progress;

pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} tenants  {elapsed}  {msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear))
    }
}

impl Progress for Bar {
    fn expect(&self, done: u64, total: u64, doing: &str) {
        if !self.0.is_hidden() {
            self.0.enable_steady_tick(Duration::from_millis(500));
        } else if self.0.message() != doing && !doing.is_empty() {
            note(format_args!("{doing}: {done} of {total} verified so far"));
        }
        self.0.set_length(total);
        self.0.set_position(done);
        self.0.set_message(doing.to_owned());
    }

    fn one_more(&self) {
        self.0.inc(1);
    }

    fn remark(&self, line: &str) {
        self.0.suspend(|| note(line));
    }
}
